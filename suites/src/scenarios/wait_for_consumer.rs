//! The other binding mode, for a variant that ships an Immediate class.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use pvcheck_kube::{Goal, Progress};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::{Result, Stop};
use pvcheck_model::wait::Stage;

use super::Scenario;
use crate::context::{CaseContext, Claim};
use crate::need::Need;
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "wait-for-consumer",
    proves: "A WaitForFirstConsumer copy of the class provisions only once a pod needs it",
    needs: &[Need::Csi, Need::ImmediateClass],
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let class = case.late_class().await?;
    let claim = case.create(Claim { class, ..case.claim("late") }).await?;

    let is_waiting = |now: &PersistentVolumeClaim| {
        let events = case.waiter().watches.events_about(&claim.at);
        match now.phase() {
            "Bound" => {
                Progress::Failed(Stop::failed("claim late was bound before any pod needed it"))
            }
            _ => Progress::when(events.iter().any(|it| it.reason == "WaitForFirstConsumer"), now),
        }
    };
    let goal = Goal::new(Stage::Other, &claim.at, "to wait for its first consumer");
    case.waiter().object(goal, &is_waiting).await?;

    case.write(&claim).await?;
    Ok("the claim waited for its first consumer, and then bound".into())
}
