//! The part of the snapshot add-on that only a variant with group snapshots gets.
//!
//! Where the group API is served, a csi-snapshotter asks for more, and a chart that never meant to
//! have group snapshots would be refused for it.

use pvcheck_model::object::Object;

pub const GROUP_SNAPSHOT_API: &str = "groupsnapshot.storage.k8s.io";
/// The add-on's objects for group snapshots have this label.
const PART_LABEL: &str = "pvcheck.io/group-snapshots";
const GATE_OFF: &str = "--feature-gates=CSIVolumeGroupSnapshot=false";

/// Switches the add-on's group snapshots on if one of the `shipped` objects is of their API, and
/// otherwise leaves them out.
pub fn fit(addon: &mut Vec<Object>, shipped: &[&Object]) {
    if shipped.iter().all(|object| object.group() != GROUP_SNAPSHOT_API) {
        return addon.retain(|object| object.value["metadata"]["labels"][PART_LABEL].is_null());
    }
    for object in addon {
        object.edit_pod_spec(|pod| {
            let args = pod.containers.iter_mut().filter_map(|container| container.args.as_mut());
            args.for_each(|args| args.retain(|arg| arg != GATE_OFF));
        });
    }
}
