//! Whether the cluster itself still works, so that its failure is not blamed on the variant.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStatus, Node, Pod};
use pvcheck_clusters::Cluster;
use pvcheck_host::blocking;
use pvcheck_kube::{Resource, Watches};
use pvcheck_model::error::{Error, Result};
use pvcheck_model::k8s::AnyObject;
use pvcheck_model::k8s::prelude::*;

use super::observe::Observed;

/// A component's death shows in the API a moment before its provider can say which it was.
const CAUSE_PATIENCE: Duration = Duration::from_secs(3);

/// What has failed in the cluster or in the evidence. The provider's account comes first, since a
/// cluster's death also ends the audit log and the watches.
pub async fn fault(
    cluster: &Arc<dyn Cluster>,
    observed: &Observed,
    throwaway: bool,
) -> Option<Error> {
    let observer = &observed.observer;
    if matches!(observer.check(), Err(Error::Interrupted)) {
        return None;
    }
    let ask_provider = || {
        let cluster = cluster.clone();
        blocking(move || cluster.check_health())
    };
    let mut checked = ask_provider().await;
    if throwaway
        && checked.is_ok()
        && observer.check().is_ok()
        && let Err(symptom) = check_components(&observed.waiter.watches).await
    {
        let _ = tokio::time::timeout(CAUSE_PATIENCE, observer.until(|_| None::<()>)).await;
        checked = ask_provider().await.and(Err(symptom));
    }
    if let Err(error) = checked {
        observer.fail(error.clone());
        return Some(error);
    }
    observer.check().err().filter(|error| !matches!(error, Error::Interrupted))
}

/// Fails if a throwaway cluster has lost a part that only its API can tell of.
async fn check_components(watches: &Watches) -> Result<()> {
    watches.client().check_alive().await?;
    let objects =
        [Resource::of::<Node>(), Resource::of::<Pod>()].map(|kind| watches.watch(&kind).objects());
    objects
        .iter()
        .flatten()
        .find_map(lost_component)
        .map_or(Ok(()), |loss| Err(Error::Environment(loss)))
}

/// What is wrong, if `object` is a node whose kubelet has gone silent or a dead part of the control
/// plane.
fn lost_component(object: &AnyObject) -> Option<String> {
    let has_died = |it: &ContainerStatus| {
        it.terminated().is_some() || it.waiting_reason() == "CrashLoopBackOff"
    };
    let is_static = object.owners().iter().any(|owner| owner.kind == Node::KIND);
    match object {
        AnyObject::Node(node) if node.ready_status() == "Unknown" => {
            Some(format!("the kubelet of node {} has stopped", node.name()))
        }
        AnyObject::Pod(pod) if is_static && pod.container_statuses().any(has_died) => {
            Some(format!("the cluster's own {} has stopped", pod.name()))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_silent_kubelet_or_a_dead_static_pod_is_a_lost_component() {
        let node = |ready| {
            let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
            lost_component(
                &AnyObject::from_value(
                    "",
                    "Node",
                    json!({"metadata": {"name": "n"}, "status": status}),
                )
                .unwrap(),
            )
        };
        assert_eq!(node("Unknown").unwrap(), "the kubelet of node n has stopped");
        assert_eq!([node("True"), node("False")], [None, None]);

        let pod = |owner, state: &str| {
            let metadata =
                json!({"name": "kube-scheduler-n", "ownerReferences": [{"kind": owner}]});
            let status = json!({"containerStatuses": [{"state": {state: {}}}]});
            lost_component(
                &AnyObject::from_value("", "Pod", json!({"metadata": metadata, "status": status}))
                    .unwrap(),
            )
        };
        assert!(pod("Node", "terminated").unwrap().contains("kube-scheduler-n"));
        assert_eq!([pod("Node", "running"), pod("ReplicaSet", "terminated")], [None, None]);
    }
}
