//! Finds the pods behind a class that pvcheck did not install.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Container;
use pvcheck_kube::Client;
use pvcheck_model::k8s::AnyObject;
use pvcheck_model::k8s::prelude::*;
use pvcheck_observe::Observer;

/// Where pvcheck installed nothing, the provisioner's pods are those that name it or hold its lock.
pub(super) async fn adopt_pods(
    observer: &Arc<Observer>,
    client: &Client,
    provisioners: BTreeSet<String>,
) {
    // Without the right to list leases, the other signs have to do.
    let leases = client.list::<Lease>(None).await.unwrap_or_default();
    let workloads = observer.ask(move |state| {
        let serving = state
            .objects
            .workloads()
            .filter(|it| provisioners.iter().any(|name| serves(it, name, &leases)));
        Vec::from_iter(serving.map(|object| state.objects.root(object).clone()))
    });
    observer.adopt(&workloads.await);
}

fn serves(workload: &AnyObject, provisioner: &str, leases: &[Lease]) -> bool {
    let short_name = provisioner.rsplit_once('/').map(|(_, name)| format!("{name}-provisioner"));
    let names_it = |container: &Container| {
        let values = container.env.items().iter().map(|variable| variable.value.text());
        container.command_line().chain(values).any(|word| word.contains(provisioner))
            || short_name.as_ref().is_some_and(|name| container.image.text().contains(name))
    };
    let lock_name = provisioner.replace(['.', '/'], "-");
    let is_held = |lease: &Lease| {
        let holder =
            lease.spec.as_ref().and_then(|spec| spec.holder_identity.text().split('_').next());
        lease.metadata.name.text().replace('.', "-").ends_with(&lock_name)
            && holder == Some(workload.name())
    };
    workload.pod_spec().is_some_and(|pod| pod.all_containers().any(names_it))
        || leases.iter().any(is_held)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(name: &str, container: Value) -> AnyObject {
        let value = json!({"metadata": {"name": name}, "spec": {"containers": [container]}});
        AnyObject::from_value("", "Pod", value).unwrap()
    }

    #[test]
    fn a_provisioners_pod_is_known_by_its_settings_its_image_or_its_lock() {
        let lease = json!({
            "metadata": {"name": "resizer-disk-example-com"},
            "spec": {"holderIdentity": "controller-1"},
        });
        let lease: Lease = serde_json::from_value(lease).unwrap();
        assert!(serves(
            &pod("a", json!({"env": [{"value": "example.com/nfs"}]})),
            "example.com/nfs",
            &[]
        ));
        assert!(serves(
            &pod("a", json!({"image": "acme/dirs-provisioner:1"})),
            "example.com/dirs",
            &[]
        ));
        assert!(serves(
            &pod("controller-1", json!({})),
            "disk.example.com",
            std::slice::from_ref(&lease)
        ));
        assert!(!serves(
            &pod("web", json!({"image": "acme/nfs-browser"})),
            "example.com/nfs",
            &[lease]
        ));
    }
}
