//! A class that confines its volumes to one part of the cluster.

use k8s_openapi::api::core::v1::{TopologySelectorLabelRequirement, TopologySelectorTerm};
use pvcheck_model::ensure;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::{Result, Stop};
use pvcheck_model::variant::Capability;

use super::Scenario;
use crate::context::{CaseContext, Claim};
use crate::need::Need;
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "topology",
    proves: "A class's `allowedTopologies` gives a volume that can be used there",
    needs: &[Need::Has(Capability::Topology)],
    shows: Some(Capability::Topology),
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    // The last node, since a driver that ignores the class tends to take the first.
    let nodes = case.subject.usable_nodes(&case.class);
    let (node, registration) = nodes
        .iter()
        .rev()
        .find_map(|&node| Some((node, case.subject.registration(&case.class, node)?)))
        .ok_or_else(|| Stop::skipped("no node that takes pods runs the driver"))?;
    let rule = |key: &String| {
        let values = vec![node.label(key)?.to_owned()];
        Some(TopologySelectorLabelRequirement { key: key.clone(), values })
    };
    let rules: Vec<_> = registration.topology_keys.items().iter().filter_map(rule).collect();
    ensure!(!rules.is_empty(), "node {} has none of the driver's topology labels", node.name());

    let allowed = Some(vec![TopologySelectorTerm { match_label_expressions: Some(rules) }]);
    let class = case.copy_class(&*case.class, |copy| copy.allowed_topologies = allowed).await?;
    let claim = case.request(Claim { class, ..case.claim("confined") }).await?;
    let volume = case.bound(&claim).await?;
    let allowed_nodes = case.subject.usable_nodes(&claim.class);
    ensure!(
        allowed_nodes.iter().any(|node| volume.admits(node)),
        "{} cannot be used in the one topology that its class allows, that of node {}",
        volume.reference(),
        node.name()
    );
    if allowed_nodes.len() == nodes.len() {
        case.skip_check("a choice between topologies: the cluster has only one");
    }
    Ok(format!("the volume is usable in the topology of node {}", node.name()))
}
