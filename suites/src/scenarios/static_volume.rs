//! A PersistentVolume that is written by hand, for storage that exists.

use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::Result;
use pvcheck_model::variant::Capability;
use serde_json::json;

use super::{Body, Scenario};
use crate::context::{CaseContext, Claim};
use crate::need::{MOUNT, Need};

pub(super) const SCENARIO: Scenario = Scenario {
    name: "static-volume",
    proves: "A PersistentVolume that is written by hand for existing storage binds, and shows \
        that storage's data",
    needs: &[Need::Csi, Need::Has(Capability::StaticVolumes), MOUNT],
    shows: Some(Capability::StaticVolumes),
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

/// csi-provisioner adds this to the attributes that the driver gave a volume.
const PROVISIONER_IDENTITY: &str = "storage.kubernetes.io/csiProvisionerIdentity";

/// Only the driver can make storage, so that comes from a claim which then stays unused.
async fn run(case: &CaseContext) -> Result<String> {
    let origin = case.create(case.claim("origin")).await?;
    let (data, writer) = case.hold(&origin).await?;
    let provisioned = case.bound(&origin).await?;
    case.unmount(&writer.pod).await?;
    case.detached(&provisioned).await?;

    case.step("writing a PersistentVolume for the storage of claim origin");
    let at = PersistentVolume::named(&case.namespace);
    // A driver that reads PersistentVolumes itself may refuse a second one for the same storage.
    let (size, trial) = (provisioned.capacity(), case.trying(Capability::StaticVolumes));
    let claim = Claim { volume: Some(at.name.clone()), size, trial, ..case.claim("static") };
    let mut spec = provisioned.spec.clone().unwrap_or_default();
    // Retained, so that only the first volume ever deletes the storage behind both.
    spec.persistent_volume_reclaim_policy = Some("Retain".into());
    let (namespace, name) = (claim.at.namespace.clone(), Some(claim.at.name.clone()));
    spec.claim_ref = Some(ObjectReference { namespace, name, ..Default::default() });
    if let Some(attributes) = spec.csi.as_mut().and_then(|csi| csi.volume_attributes.as_mut()) {
        attributes.remove(PROVISIONER_IDENTITY);
    }
    case.make::<PersistentVolume>(&at, json!({"spec": spec})).await?;

    let claim = case.create(claim).await?;
    let reader = case.run(&case.probe(&claim).get().holding()).await?;
    data.check(&reader, &claim, "the data of the storage that its volume names")?;
    case.unmount(&reader.pod).await?;
    case.detached(&*case.bound(&claim).await?).await?;
    Ok("a volume that was written by hand showed its storage's data".into())
}
