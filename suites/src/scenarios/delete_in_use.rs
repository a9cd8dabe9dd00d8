//! Deleting a claim from under its pod.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use pvcheck_kube::{Goal, Progress};
use pvcheck_model::ensure;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::{Result, Stop};
use pvcheck_model::wait::Stage;

use super::{Scenario, When};
use crate::context::CaseContext;
use crate::need::MOUNT;
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "delete-in-use",
    proves: "The volume of a deleted claim stays while a pod uses it, and is reclaimed \
        afterwards",
    needs: &[MOUNT],
    when: When::NamedOrCsi,
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let claim = case.create(case.claim("data")).await?;
    let (_, holder) = case.hold(&claim).await?;
    let volume = case.bound(&claim).await?;

    case.step("deleting the claim while its pod runs");
    case.cleanup.delete(&claim.at).await?;
    let is_protected = |now: Option<&PersistentVolumeClaim>| match now {
        None => Progress::Failed(Stop::failed("claim data was removed while a pod used it")),
        Some(now) => Progress::when(now.is_terminating(), now),
    };
    let goal = Goal::new(Stage::Other, &claim.at, "to be marked for deletion");
    case.waiter().change(goal, is_protected).await?;
    let now = case.client().get::<PersistentVolume>(&volume.reference()).await?;
    ensure!(
        now.is_some_and(|now| now.phase() == "Bound" && !now.is_terminating()),
        "{} was reclaimed while a pod used it",
        volume.reference()
    );

    case.step("deleting the pod");
    case.cleanup.delete(&holder.pod.reference()).await?;
    case.reclaimed(&claim, &volume, case.waiter()).await?;
    Ok("the volume stayed until its pod had gone, and was then reclaimed".into())
}
