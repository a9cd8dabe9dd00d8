//! A retained snapshot outlives its object, and can be imported again.

use pvcheck_model::k8s::VolumeSnapshotContent;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::Result;
use pvcheck_model::variant::Capability;
use serde_json::json;

use super::Scenario;
use crate::context::CaseContext;
use crate::need::Need;
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "snapshot-retain",
    proves: "A Retain snapshot's content stays, and is restored through a pre-provisioned \
        snapshot",
    needs: &[Need::Has(Capability::Snapshots)],
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let source = case.claim("source");
    let class = case.snapshot_class(&source)?;
    let class = case.copy_class(&**class, |copy| copy.deletion_policy = "Retain".into()).await?;
    let source = case.create(source).await?;
    let data = case.write(&source).await?;
    let original = case.snapshot("original", &source, &class).await?;
    case.delete_snapshot(&original).await?;

    case.step("importing the retained snapshot");
    let content = VolumeSnapshotContent::named(&case.namespace);
    // Retained too, so that only the original content ever deletes the storage behind both.
    let spec = json!({
        "driver": original.content.spec.driver,
        "deletionPolicy": "Retain",
        "volumeSnapshotClassName": class.name(),
        "sourceVolumeMode": source.volume_mode(),
        "source": {"snapshotHandle": original.content.status.snapshot_handle},
        "volumeSnapshotRef": {"namespace": case.namespace, "name": "imported"},
    });
    case.make::<VolumeSnapshotContent>(&content, json!({"spec": spec})).await?;
    let spec = json!({"source": {"volumeSnapshotContentName": content.name}});
    let imported = case.ready_snapshot("imported", spec, &source).await?;

    let restored = case.create(imported.restored_as("restored")).await?;
    case.read(&restored, &data, "the retained snapshot's data").await?;
    case.delete(&restored).await?;
    case.delete_snapshot(&imported).await?;
    Ok("the retained snapshot was imported and restored".into())
}
