//! Taking, restoring and deleting snapshots.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use pvcheck_kube::{Goal, Progress};
use pvcheck_model::ensure;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::k8s::{VolumeSnapshot, VolumeSnapshotClass, VolumeSnapshotContent};
use pvcheck_model::stop::{Result, Stop};
use pvcheck_model::units::Size;
use pvcheck_model::wait::Stage;
use serde_json::{Value, json};

use super::{CaseContext, Claim};

/// At its default flags, snapshot-controller is Ready but idle for this long where the group
/// snapshot CRDs are missing.
const CONTROLLER_START: Duration = Duration::from_secs(30);

/// A snapshot that is ready to use.
#[derive(Clone)]
pub(crate) struct Snapshot {
    object: Arc<VolumeSnapshot>,
    pub content: Arc<VolumeSnapshotContent>,
    /// The claim that it was taken of.
    source: Claim,
}

impl Snapshot {
    pub fn is_retained(&self) -> bool {
        self.content.spec.deletion_policy == "Retain"
    }

    /// Describes the smallest claim that the snapshot can be restored into.
    pub fn restored_as(&self, name: &str) -> Claim {
        let restore_size =
            self.object.status.as_ref().and_then(|it| it.restore_size.0.parse().ok());
        Claim {
            at: PersistentVolumeClaim::at(self.source.namespace(), name),
            size: self.source.size.max(restore_size.unwrap_or(Size(0))),
            source: Some(self.object.reference()),
            volume: None,
            ..self.source.clone()
        }
    }
}

impl CaseContext {
    pub fn snapshot_class(&self, claim: &Claim) -> Result<&Arc<VolumeSnapshotClass>> {
        self.subject.snapshot_class(&claim.class).ok_or_else(|| {
            Stop::skipped(format!("{} has no snapshot class", claim.class.provisioner))
        })
    }

    /// Snapshots a bound claim, and waits until the snapshot is ready to use.
    pub async fn snapshot(
        &self,
        name: &str,
        claim: &Claim,
        class: &VolumeSnapshotClass,
    ) -> Result<Snapshot> {
        self.step(&format!("taking snapshot {name} of claim {}", claim.at.name));
        let spec = json!({
            "volumeSnapshotClassName": class.name(),
            "source": {"persistentVolumeClaimName": claim.at.name},
        });
        let snapshot = self.ready_snapshot(name, spec, claim).await?;
        let (at, policy) = (snapshot.content.reference(), &class.deletion_policy);
        ensure!(
            snapshot.content.spec.deletion_policy == *policy,
            "{at} does not have its class's deletion policy, {policy}"
        );
        Ok(snapshot)
    }

    /// Makes a snapshot from `spec`, which holds the data of `source`, and waits until it is ready.
    pub async fn ready_snapshot(
        &self,
        name: &str,
        spec: Value,
        source: &Claim,
    ) -> Result<Snapshot> {
        let at = VolumeSnapshot::at(source.namespace(), name);
        self.waiter().watches.store::<VolumeSnapshotContent>();
        self.make::<VolumeSnapshot>(&at, json!({"spec": spec})).await?;
        let goal = Goal::new(Stage::Snapshot, &at, "to be ready to use").with(&source.at);
        let made_up = self.subject.made_up.snapshot_class;
        if self.subject.runs_snapshot_controller {
            let seen = |it: &VolumeSnapshot| Progress::when(it.status.is_some(), it);
            self.waiter().extended(CONTROLLER_START).object(goal.clone(), seen).await?;
        }
        let object = self.waiter().object(goal, |it| readiness(it, made_up)).await?;
        let content = VolumeSnapshotContent::named(object.content_name().unwrap_or_default());
        let goal = Goal::new(Stage::Snapshot, &content, "to name a snapshot").with(&at);
        let has_handle =
            |it: &VolumeSnapshotContent| Progress::when(it.status.snapshot_handle.is_some(), it);
        let content = self.waiter().object(goal, has_handle).await?;
        // A claim may have been given more than it asked for, and the snapshot is of all of it.
        let volume = self.waiter().watches.store::<PersistentVolumeClaim>().get(&source.at);
        let capacity = volume.map_or(Size(0), |claim| claim.capacity());
        let source = Claim { size: source.size.max(capacity), ..source.clone() };
        Ok(Snapshot { object, content, source })
    }

    /// Deletes a snapshot, and sees its content follow its deletion policy.
    pub async fn delete_snapshot(&self, snapshot: &Snapshot) -> Result<()> {
        let Snapshot { object, content, .. } = snapshot;
        self.step(&format!("deleting snapshot {}", object.name()));
        self.cleanup.delete(&object.reference()).await?;
        if !snapshot.is_retained() {
            self.waiter().deleted(Stage::DeleteSnapshot, &**content).await?;
        }
        self.waiter().deleted(Stage::DeleteSnapshot, &**object).await?;
        if snapshot.is_retained() {
            // Read afresh, since the watch on contents may be behind the one on snapshots.
            let now = self.client().get::<VolumeSnapshotContent>(&content.reference()).await?;
            ensure!(
                now.is_some_and(|now| !now.is_terminating()),
                "{} was deleted although its policy is Retain",
                content.reference()
            );
        }
        Ok(())
    }
}

/// An error in the status often heals, so only a rejection of a made-up class ends the wait.
fn readiness(snapshot: &VolumeSnapshot, class_is_made_up: bool) -> Progress {
    let Some(status) = &snapshot.status else {
        return Progress::Pending("it has no status".into());
    };
    match &status.error.message {
        _ if status.ready_to_use => Progress::Done,
        Some(error) if class_is_made_up && error.contains("code = InvalidArgument") => {
            Progress::Failed(Stop::misconfigured(format!(
                "the driver rejects the snapshot class that pvcheck made up; give one with \
                 --snapshot-class ({error})"
            )))
        }
        Some(error) => Progress::Pending(format!("it has the error: {error}")),
        None => Progress::Pending("it is not ready".into()),
    }
}
