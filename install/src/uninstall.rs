//! Removes a release as its user would, and finds out what stays.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::storage::v1::{CSIDriver, StorageClass};
use pvcheck_host::blocking;
use pvcheck_kube::Resource;
use pvcheck_model::k8s::Untyped;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::{Object, ObjectRef};
use pvcheck_model::stop::{Result, Stop};
use pvcheck_model::units::Span;
use tokio::time::Instant;

use crate::apply::{ApplyOrder, Kinds};
use crate::ready::workload_kinds;
use crate::{Installer, Rendered};

/// A release may hold any kinds, and one uninstall is not worth a watch on each.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The garbage collector takes a moment to reach a deleted workload's pods.
const QUIET_POLLS: usize = 4;

impl Installer {
    /// Does what `helm uninstall` or `kubectl delete` would, and waits until nothing is being
    /// deleted any more. It returns those of the `installed` and the `running` objects that stay.
    pub async fn uninstall(
        &self,
        rendered: &Rendered,
        installed: &[Object],
        running: &[ObjectRef],
    ) -> Result<Vec<ObjectRef>> {
        let client = self.waiter.watches.client();
        let kinds = Kinds::of(client, installed).await?;
        let mut objects = Vec::from_iter(installed.iter().filter(|it| !it.name().is_empty()));
        let mut watched = BTreeMap::new();
        for object in &objects {
            watched.insert(object.reference(), kinds.resource(object)?.clone());
        }
        let others =
            [Resource::of::<Pod>(), Resource::of::<StorageClass>(), Resource::of::<CSIDriver>()];
        for kind in workload_kinds().into_iter().chain(others) {
            let of_kind = running.iter().filter(|at| at.kind == kind.api.kind);
            watched.extend(of_kind.map(|at| (at.clone(), kind.clone())));
        }

        if let Some(helm) = rendered.helm.clone() {
            objects.retain(|object| !helm.owns(object));
            let (kubeconfig, job) = (self.kubeconfig.clone(), self.job.clone());
            let timeout = self.waiter.timeout;
            blocking(move || helm.uninstall(&kubeconfig, timeout, &job)).await?;
        }
        objects.sort_by_key(|object| std::cmp::Reverse(ApplyOrder::of(object)));
        for object in objects {
            match client.delete(kinds.resource(object)?, &object.reference(), None, None).await {
                // Kubernetes keeps its own namespaces, which are then among what stays.
                Err(refusal) if refusal.is(403) => {}
                deleted => deleted?,
            }
        }
        self.await_deletions(watched).await
    }

    async fn await_deletions(
        &self,
        mut watched: BTreeMap<ObjectRef, Resource>,
    ) -> Result<Vec<ObjectRef>> {
        let (began, timeout, mut quiet) = (Instant::now(), self.waiter.timeout, 0);
        loop {
            self.job.check()?;
            let mut left = Vec::<Untyped>::new();
            for (at, resource) in &watched {
                left.extend(self.waiter.watches.client().get_untyped(resource, at).await?);
            }
            watched.retain(|at, _| left.iter().any(|object| object.reference() == *at));
            let going = Vec::from_iter(left.iter().filter(|object| object.is_terminating()));
            quiet = if going.is_empty() { quiet + 1 } else { 0 };
            if left.is_empty() || quiet == QUIET_POLLS {
                return Ok(watched.into_keys().collect());
            } else if !going.is_empty() && began.elapsed() >= timeout {
                let stuck = going.iter().map(|it| format!("{} ({})", it.reference(), it.state()));
                let stuck = Vec::from_iter(stuck).join(", ");
                return Err(Stop::failed(format!("stuck after {}: {stuck}", Span(timeout))));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
