//! A claim for one pod at a time.

use k8s_openapi::api::core::v1::Pod;
use pvcheck_kube::Goal;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::{Result, Stop};
use pvcheck_model::variant::Capability;
use pvcheck_model::wait::Stage;

use super::Scenario;
use crate::context::{AccessMode, CaseContext, Claim, kept_off_the_nodes};
use crate::need::{MOUNT, Need};
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "read-write-once-pod",
    proves: "A ReadWriteOncePod claim keeps a second pod out until the first has gone",
    needs: &[Need::Has(Capability::ReadWriteOncePod), MOUNT],
    shows: Some(Capability::ReadWriteOncePod),
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let trial = case.trying(Capability::ReadWriteOncePod);
    let claim = Claim { access: AccessMode::ReadWriteOncePod, trial, ..case.claim("data") };
    let claim = case.create(claim).await?;
    let (data, first) = case.hold(&claim).await?;
    let claim = claim.accepted();

    case.step("starting a second pod, which must wait");
    let probe = case.probe(&claim).get();
    let second = case.start(&probe).await?;
    let goal = Goal::new(Stage::Other, &second, "to be kept off the nodes");
    let kept_out =
        |pod: &Pod| kept_off_the_nodes(pod, "two pods were given a ReadWriteOncePod claim");
    case.waiter().object(goal, kept_out).await?;

    case.cleanup.delete(&first.pod.reference()).await?;
    match case.report(&probe, &second).await? {
        Some(report) => data.check(&report, &claim, "what the first pod wrote")?,
        None => return Err(Stop::failed("the second pod may not read what the first wrote")),
    }
    Ok("a second pod waited for the first, and then read its data".into())
}
