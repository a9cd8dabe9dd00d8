//! A ReadWriteOnce volume whose pod is wanted on another node.

use k8s_openapi::api::core::v1::Pod;
use pvcheck_kube::Goal;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::Result;
use pvcheck_model::wait::Stage;

use super::{Body, Scenario};
use crate::context::{CaseContext, Claim, Data, kept_off_the_nodes};
use crate::need::{MOUNT, Need};

pub(super) const SCENARIO: Scenario = Scenario {
    name: "move-between-nodes",
    proves: "A ReadWriteOnce volume follows its pod to another node and back or, if it is local \
        to a node, holds its pod there",
    needs: &[Need::SeveralNodes, MOUNT],
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let claim = case.create(case.claim("data")).await?;
    let (data, first) = case.hold(&claim).await?;
    let (volume, home) = (case.bound(&claim).await?, first.node());
    case.unmount(&first.pod).await?;
    let Some(away) = case.another_node(&claim, &volume, home) else {
        return stays(case, &claim, &data, home).await;
    };
    case.detached(&volume).await?;

    case.step(&format!("moving from node {home} to node {away}"));
    let answer = Data::random();
    let mut probe = case.probe(&claim).get().put(&answer).holding();
    probe.node = Some(away.to_owned());
    let second = case.run(&probe).await?;
    data.check(&second, &claim, &format!("on node {away} what was written on node {home}"))?;
    case.unmount(&second.pod).await?;
    case.detached(&volume).await?;

    case.step("moving back");
    let mut probe = case.probe(&claim).get();
    probe.node = Some(home.to_owned());
    let origin = format!("on node {home} what was written on node {away}");
    answer.check(&case.run(&probe).await?, &claim, &origin)?;
    Ok(format!("the volume followed its pod from node {home} to node {away}, and back"))
}

async fn stays(case: &CaseContext, claim: &Claim, data: &Data, home: &str) -> Result<String> {
    let nodes = case.subject.usable_nodes(&claim.class);
    let mut stray = case.probe(claim);
    stray.node = nodes.iter().map(|node| node.name()).find(|it| *it != home).map(String::from);
    case.step("asking for a pod on another node, which must wait");
    let at = case.start(&stray).await?;
    let goal = Goal::new(Stage::Other, &at, "to be kept off the nodes");
    let wrong = format!("a pod was placed away from node {home}, which alone has its volume");
    case.waiter().object(goal, |pod: &Pod| kept_off_the_nodes(pod, &wrong)).await?;
    case.cleanup.delete(&at).await?;

    case.read(claim, data, &format!("what was written on node {home}")).await?;
    Ok(format!("the volume is local to node {home}, and held its pod there"))
}
