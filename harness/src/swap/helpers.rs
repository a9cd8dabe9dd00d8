//! The containers beside a driver that are neither it nor a sidecar: a proxy in front of its
//! socket, or a script that prepares the node for the backend.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::{Container, PodSpec};
use pvcheck_diagnosis::programs::CommandLine;
use pvcheck_diagnosis::programs::layout::{PodLayout, SidecarKind, locate};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::Object;

use super::survey::{Server, Survey};

/// Lets those be idle that would take the driver's socket, and those whose image cannot be had.
/// Returns those images.
pub fn set_idle(
    survey: &mut Survey,
    objects: &[Object],
    is_unavailable: &dyn Fn(&String) -> bool,
) -> Vec<String> {
    let mut images = Vec::new();
    for server in &survey.servers {
        let pod = objects[server.workload].pod_spec().unwrap_or_default();
        for container in pod.all_containers().filter(|it| SidecarKind::of(it).is_none()) {
            let helper = (server.workload, container.name.clone());
            if container.name == server.container || survey.idle.contains(&helper) {
                continue;
            }
            let sockets = sockets_of(container);
            let is_drivers =
                |path: &PathBuf| locate(&pod, container, path.clone()).place == server.socket.place;
            let image = container.image.text().to_owned();
            // One that names two sockets may carry the sidecars' calls from one to the other.
            let is_needless = sockets.len() < 2 && is_unavailable(&image);
            if is_needless || sockets.iter().any(is_drivers) && is_called(&pod, server) {
                images.extend(is_needless.then_some(image));
                survey.idle.push(helper);
            }
        }
    }
    images.sort();
    images.dedup();
    images
}

/// Whether the sidecars reach the driver with no proxy.
fn is_called(pod: &PodSpec, server: &Server) -> bool {
    PodLayout::of(pod).called_socket() == Some(&server.socket.place)
}

fn sockets_of(container: &Container) -> Vec<PathBuf> {
    let line = CommandLine::of(container);
    let texts = line.words().iter().map(String::as_str).chain(line.variables().map(|it| it.1));
    let paths = texts.filter_map(|text| text.split_once("unix://"));
    paths.map(|(_, path)| PathBuf::from("/").join(path)).collect()
}
