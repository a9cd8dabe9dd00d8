//! As many volumes on one node as its driver says that it can take.

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use pvcheck_kube::{Goal, Progress};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::{Result, Stop};
use pvcheck_model::variant::Capability;
use pvcheck_model::wait::Stage;

use super::{Body, Scenario, Schedule, When};
use crate::context::{CaseContext, Claim, Data, kept_off_the_nodes};
use crate::need::{MOUNT, Need};

pub(super) const SCENARIO: Scenario = Scenario {
    name: "volume-limits",
    proves: "A node mounts as many volumes as its driver reports that it can, and a pod with \
        one more waits",
    needs: &[Need::Has(Capability::VolumeLimits), MOUNT],
    shows: Some(Capability::VolumeLimits),
    schedule: Schedule::Alone,
    when: When::Named,
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

/// A limit above this is a driver's way to say that it has none worth the name.
const MOST_VOLUMES: usize = 256;
/// The scheduler's words for a node that is full.
const FULL: &str = "max volume count";

async fn run(case: &CaseContext) -> Result<String> {
    let limit = case.subject.volume_limit(&case.class).filter(|(_, it)| *it <= MOST_VOLUMES);
    let (node, limit) = limit.ok_or_else(|| {
        Stop::skipped(format!("every node takes over {MOST_VOLUMES} volumes, too many to make"))
    })?;
    let (class, node) = (case.class_for_one_pod().await?, node.name());
    let claim = |name: &str| Claim {
        class: class.clone(),
        node: Some(node.to_owned()),
        ..case.claim(&case.fresh_name(name))
    };
    let requests = Vec::from_iter((0..limit).map(|_| case.create(claim("claim"))));
    let claims = try_join_all(requests).await?;

    case.step(&format!("mounting {limit} volumes on node {node}"));
    let data = Data::random();
    let mut full = case.probe(&claims[0]).put(&data).holding();
    full = (1..limit).fold(full, |probe, index| probe.put_in(index, &data));
    full.others = claims[1..].to_vec();
    case.run(&full).await.map_err(|stop| match stop.details.contains(FULL) {
        true if !case.is_throwaway() => Stop::skipped(format!(
            "other volumes take a part of node {node}'s limit; run it on an idle cluster"
        )),
        _ => Stop {
            message: format!("node {node} reports room for {limit} volumes: {stop}"),
            ..stop
        },
    })?;

    case.step("starting a pod with one more, which must wait");
    let extra = case.start(&case.probe(&case.create(claim("extra")).await?)).await?;
    let wrong = format!("node {node} was given more than its limit of {limit} volumes");
    let is_turned_away = |pod: &Pod| {
        let reason = pod.condition("PodScheduled").map_or("", |it| it.message.text());
        match kept_off_the_nodes(pod, &wrong) {
            Progress::Done if !reason.contains(FULL) => Progress::Pending(reason.to_owned()),
            progress => progress,
        }
    };
    let goal = Goal::new(Stage::Other, &extra, "to be kept off the full node");
    case.waiter().object(goal, is_turned_away).await?;
    Ok(format!("node {node} mounted its limit of {limit} volumes, and took no more"))
}
