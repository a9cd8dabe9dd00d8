//! Uninstalls the variant and installs it again, for the scenario that spans both.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::storage::v1::{CSIDriver, StorageClass};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::{Object, ObjectRef};
use pvcheck_model::stop::{Result, Stop};
use pvcheck_observe::State;

use super::context::CellContext;
use super::install;

/// Reinstalls the `installed` objects. What the uninstall leaves is noted, and what it cannot
/// remove is a failure.
pub async fn reinstall(context: &CellContext<'_>, installed: &[Object]) -> Result<()> {
    let Some(release) = &context.prepared.releases.variant else { return Ok(()) };
    let observer = &context.observed.observer;
    let running = observer.ask(live_objects).await;
    observer.begin_uninstall();
    let left = install::installer(context).uninstall(&release.rendered, installed, &running).await;
    let left = left.map_err(|stop| prefixed("the uninstall did not finish", stop))?;
    if !left.is_empty() {
        let names = Vec::from_iter(left.iter().map(ObjectRef::to_string)).join(", ");
        context.recorder.note(&format!("The uninstall left {names}."));
    }
    observer.end_uninstall();
    let (_, ready) = install::under_test(context, &[]).await;
    observer.install_finished();
    ready.map_err(|stop| prefixed("the second install failed", stop))
}

/// The variant's objects of the kinds that are also made at run time, which no release lists.
fn live_objects(state: &mut State) -> Vec<ObjectRef> {
    fn of<K: KnownKind>(state: &State) -> Vec<ObjectRef> {
        state.owned::<K>().iter().map(|object| object.reference()).collect()
    }
    let kinds = [
        of::<Deployment>,
        of::<DaemonSet>,
        of::<StatefulSet>,
        of::<Pod>,
        of::<StorageClass>,
        of::<CSIDriver>,
    ];
    kinds.iter().flat_map(|of_kind| of_kind(state)).collect()
}

fn prefixed(step: &str, stop: Stop) -> Stop {
    Stop { message: format!("{step}: {stop}"), ..stop }
}
