//! Signs that a workload works for a driver.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use pvcheck_model::k8s::AnyObject;
use pvcheck_model::k8s::prelude::*;
use serde_json::json;

use super::{CATALOGUE, LOCAL_PATH_NAME, Program};

/// Whether a workload's pod spec holds this name, as a whole word. By itself that proves nothing.
pub fn mentions(workload: &AnyObject, driver: &str) -> bool {
    let containers = workload.pod_spec().into_iter().flat_map(PodSpec::all_containers);
    holds_word(&json!(workload.pod_spec()).to_string(), driver)
        || driver == LOCAL_PATH_NAME && Program::LocalPath.runs_in(containers)
}

/// Whether `lock` is the name that one of the known programs gives its lock for `driver`.
pub fn is_lock_of(lock: &str, driver: &str) -> bool {
    // One controller serves every driver's snapshots.
    let mut programs = CATALOGUE.iter().filter(|known| known.lock.contains("{driver}"));
    programs.any(|known| known.program.takes(lock, driver))
}

/// Whether a pod is at one end of the socket in the kubelet's folder for `driver`: a node plugin,
/// which hands its mounts to the host, or a known sidecar.
pub fn uses_socket_of(pod: &PodSpec, driver: &str) -> bool {
    let shares_mounts = |container: &Container| {
        let mut mounts = container.volume_mounts.items().iter();
        mounts.any(|mount| mount.mount_propagation.text() == "Bidirectional")
    };
    let folder = format!("plugins/{driver}");
    let host_paths =
        pod.volumes.items().iter().filter_map(|it| Some(&*it.host_path.as_ref()?.path));
    let mut paths = host_paths.chain(pod.all_containers().flat_map(Container::command_line));
    paths.any(|path| holds_word(path, &folder))
        && pod.all_containers().any(|it| shares_mounts(it) || Program::of(it).is_some())
}

fn holds_word(text: &str, word: &str) -> bool {
    let continues = |c: char| c.is_alphanumeric() || ".-_".contains(c);
    text.match_indices(word).any(|(at, _)| {
        !text[..at].ends_with(continues) && !text[at + word.len()..].starts_with(continues)
    })
}
