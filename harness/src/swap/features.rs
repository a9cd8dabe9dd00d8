//! What the swapped driver advertises. Each feature makes the sidecars ask the API for more, so one
//! that the chart does not imply would have them refused for what the real driver never causes.

use std::collections::BTreeMap;

use k8s_openapi::api::storage::v1::{CSIDriver, StorageClass};
use pvcheck_diagnosis::programs::layout::SidecarKind;
use pvcheck_fixtures::csi::Feature;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::Object;
use pvcheck_model::variant::Capability;

use super::survey::Survey;

/// The features of each driver, by its name.
pub type Offers = BTreeMap<String, Vec<Feature>>;

pub fn by_driver(
    objects: &[Object],
    survey: &Survey,
    declared: &BTreeMap<Capability, bool>,
) -> Offers {
    let names = survey.servers.iter().map(|server| &server.driver);
    names.map(|name| (name.clone(), implied(name, objects, survey, declared))).collect()
}

fn implied(
    name: &str,
    objects: &[Object],
    survey: &Survey,
    declared: &BTreeMap<Capability, bool>,
) -> Vec<Feature> {
    let lines = |kind| {
        let callers = survey.callers.iter().filter(move |it| it.driver == name && it.kind == kind);
        callers.map(|it| &it.command_line)
    };
    let runs = |kind| lines(kind).next().is_some();
    let is_on = |flag| lines(SidecarKind::Provisioner).any(|it| it.switch(flag) == Some(true));
    let of_kind = |kind| objects.iter().filter(move |it| it.kind() == kind);
    let attaches = (of_kind(CSIDriver::KIND).filter(|it| it.name() == name))
        .filter_map(Object::parse::<CSIDriver>)
        .all(|driver| driver.requires_attachment());
    let is_confined = (of_kind(StorageClass::KIND).filter_map(Object::parse::<StorageClass>))
        .any(|class| class.provisioner == name && !class.allowed_topologies.items().is_empty());
    let has_topology = is_confined
        || ["strict-topology", "enable-capacity", "node-deployment"].into_iter().any(is_on)
        || lines(SidecarKind::Provisioner).any(|it| it.feature_gate("Topology") == Some(true));
    let unless_declared = |capability, implied| *declared.get(&capability).unwrap_or(&implied);
    let features = [
        (
            Feature::Attach,
            unless_declared(Capability::Attach, attaches && runs(SidecarKind::Attacher)),
        ),
        // These two sidecars exit beside a driver that lacks their feature, and no other minds it.
        (Feature::Snapshots, runs(SidecarKind::Snapshotter)),
        (Feature::Expansion, runs(SidecarKind::Resizer)),
        (Feature::Clone, unless_declared(Capability::Clone, false)),
        (Feature::Topology, unless_declared(Capability::Topology, has_topology)),
        (Feature::Capacity, is_on("enable-capacity")),
    ];
    features.into_iter().filter_map(|(feature, is_offered)| is_offered.then_some(feature)).collect()
}

pub fn note(name: &str, offered: &[Feature]) -> String {
    let more: String = offered.iter().map(|feature| format!(", {feature}")).collect();
    format!("As {name}, the swapped driver takes any class parameter and offers: volumes{more}.")
}
