//! A volume that must be attached to a node before it is mounted.

use k8s_openapi::api::storage::v1::VolumeAttachment;
use pvcheck_kube::{Goal, Progress};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::Result;
use pvcheck_model::variant::Capability;
use pvcheck_model::wait::Stage;

use super::Scenario;
use crate::context::CaseContext;
use crate::need::{MOUNT, Need};
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "attach-detach",
    proves: "A volume is attached to its pod's node, and detached once the pod has gone",
    needs: &[Need::Has(Capability::Attach), MOUNT],
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let attachments = case.waiter().watches.store::<VolumeAttachment>();
    let claim = case.create(case.claim("data")).await?;
    let (_, holder) = case.hold(&claim).await?;
    let (volume, node) = (case.bound(&claim).await?, holder.node());

    let goal = Goal::new(Stage::Mount, &volume.reference(), &format!("to be attached to {node}"));
    let attached = || {
        let Some(it) = case.attachment(&volume) else { return Progress::absent() };
        Progress::when(
            it.spec.node_name == node && it.status.as_ref().is_some_and(|it| it.attached),
            &*it,
        )
    };
    case.waiter().state(&[attachments.watch], goal, &attached).await?;

    case.step("deleting the pod");
    case.cleanup.delete(&holder.pod.reference()).await?;
    case.detached(&volume).await?;
    Ok(format!("attached to {node}, and detached"))
}
