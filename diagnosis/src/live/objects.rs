//! How the objects of one volume hang together.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::k8s::{AnyObject, Inventory, VolumeSnapshotContent};
use pvcheck_model::object::ObjectRef;

/// These objects, followed by the claims, volumes, snapshots and contents that they lead to.
pub(crate) fn related(objects: &Inventory, start: &[ObjectRef]) -> Vec<ObjectRef> {
    let mut found = start.to_vec();
    let mut next = 0;
    while let Some(id) = found.get(next) {
        for link in objects.any(id).map(links).unwrap_or_default() {
            if !found.contains(&link) {
                found.push(link);
            }
        }
        next += 1;
    }
    found
}

pub(crate) fn class_of<'a>(
    objects: &'a Inventory,
    claim: &PersistentVolumeClaim,
) -> Option<&'a StorageClass> {
    objects.get(&StorageClass::named(claim.class_name()?))
}

/// The name of the provisioner or driver that an object waits for.
pub(crate) fn driver_of<'a>(objects: &'a Inventory, object: &'a AnyObject) -> Option<&'a str> {
    match object {
        AnyObject::PersistentVolumeClaim(claim) => {
            claim.provisioner().or_else(|| Some(&class_of(objects, claim)?.provisioner))
        }
        AnyObject::PersistentVolume(volume) => (volume.csi().map(|csi| &*csi.driver))
            .or_else(|| volume.annotation("pv.kubernetes.io/migrated-to"))
            .or_else(|| volume.provisioned_by()),
        AnyObject::VolumeSnapshotContent(content) => Some(&content.spec.driver),
        _ => None,
    }
}

fn links(object: &AnyObject) -> Vec<ObjectRef> {
    let here = object.namespace();
    let claim_at = |name: &str| ObjectRef::new(PersistentVolumeClaim::KIND, here, name);
    let links = match object {
        AnyObject::PersistentVolumeClaim(claim) => {
            let source = claim.spec.as_ref().and_then(|spec| spec.data_source.as_ref());
            let source = source.map(|source| ObjectRef::new(&source.kind, here, &source.name));
            vec![claim.volume_name().map(PersistentVolume::named), source]
        }
        AnyObject::VolumeSnapshot(snapshot) => vec![
            snapshot.content_name().map(VolumeSnapshotContent::named),
            // The content has this name before the snapshot's status says so.
            Some(VolumeSnapshotContent::named(&format!("snapcontent-{}", snapshot.uid()))),
            snapshot.spec.source.persistent_volume_claim_name.as_deref().map(claim_at),
        ],
        AnyObject::Pod(pod) => pod.claim_names().map(|name| Some(claim_at(&name))).collect(),
        _ => Vec::new(),
    };
    links.into_iter().flatten().collect()
}
