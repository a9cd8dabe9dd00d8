//! Whether the kubelet can find the node plugin, and sees what the plugin mounts.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{Container, VolumeMount};
use pvcheck_model::finding::{Finding, Kind};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::variant::Capability;

use super::release::{Pod, Release};
use super::{certain_if, found, warning};
use crate::programs::Program;
use crate::programs::layout::{Place, Registration, SidecarKind, locate};

const KUBELET_FOLDER: &str = "/var/lib/kubelet";
/// The folder, within the kubelet's, in which it looks for plugins.
const REGISTRY: &str = "plugins_registry";
/// The folder, within the kubelet's, in which it has drivers stage their volumes.
const STAGING: &str = "plugins/kubernetes.io/csi";

pub(super) fn check(release: &Release) -> Vec<Finding> {
    let mut findings = Vec::from_iter(unregistered(release));
    for pod in release.linux_pods() {
        findings.extend(unprivileged(pod));
        let registration = pod.layout.registration();
        let registrar = pod.layout.sidecar(SidecarKind::Registrar).filter(|it| !it.is_wrapped());
        let Some((registration, registrar)) = registration.zip(registrar) else { continue };
        let fault = |why: String, fix: &str| {
            let message = format!("in {}, {why}", pod.workload.id);
            found(Kind::DriverNotRegistered, pod.workload.object, message, fix)
        };
        let fix = "set `--kubelet-registration-path` to the socket's path on the node";
        match (&registration.driver_socket, &registrar.socket) {
            (None, _) if registrar.command_line.value("kubelet-registration-path").is_none() => {
                findings.push(fault("the registrar is given no registration path".to_owned(), fix));
            }
            (Some(told), Some(called)) if !is_driver_socket(pod, told, &called.place) => {
                let (told, actual) = (told.display(), &called.place);
                let why = format!("the kubelet is told to call {told}, but the socket is {actual}");
                findings.push(fault(why, fix));
            }
            _ => {}
        }
        match kubelet_folder(&registration) {
            Ok(folder) => findings.extend(propagation(pod, &folder)),
            Err(None) => {}
            Err(Some(place)) => findings.push(fault(
                format!("the registrar announces itself in {place}, where no kubelet looks"),
                &format!("mount {KUBELET_FOLDER}/{REGISTRY} at the registrar's /registration"),
            )),
        }
    }
    findings
}

/// A registrar that calls the wrong socket is a fault of its own, so the driver's word counts too.
fn is_driver_socket(pod: &Pod, told: &Path, called: &Place) -> bool {
    let told = Place::Node(told.to_owned());
    let served = pod.layout.driver().and_then(|driver| driver.socket.as_ref());
    *called == told || served.is_some_and(|served| served.place == told)
}

/// The folder that the chart takes to be the kubelet's, or else the place that is wrong.
fn kubelet_folder(registration: &Registration) -> Result<PathBuf, Option<&Place>> {
    match &registration.folder.as_ref().ok_or(None)?.place {
        Place::Node(path) if path.ends_with(REGISTRY) => Ok(path.parent().ok_or(None)?.to_owned()),
        place => Err(Some(place)),
    }
}

fn is_privileged(container: &Container) -> bool {
    container.security_context.as_ref().is_some_and(|it| it.privileged == Some(true))
}

fn is_bidirectional(mount: &VolumeMount) -> bool {
    mount.mount_propagation.text() == "Bidirectional"
}

/// The API server refuses such a pod.
fn unprivileged(pod: &Pod) -> Option<Finding> {
    let propagates = |it: &Container| it.volume_mounts.items().iter().any(is_bidirectional);
    let container =
        pod.layout.pod.all_containers().find(|it| propagates(it) && !is_privileged(it))?;
    let (id, name) = (&pod.workload.id, &container.name);
    let message = format!("in {id}, {name} has a Bidirectional mount, but is not privileged");
    Some(found(Kind::BadHostPath, pod.workload.object, message, "set `privileged: true`"))
}

/// The kubelet names its own paths in each call, and must see what the driver mounts there.
fn propagation(pod: &Pod, kubelet: &Path) -> Option<Finding> {
    let driver = pod.layout.driver()?.container;
    let fault = |why: String, fix: &str| {
        let message = format!("in {}, {} {why}", pod.workload.id, driver.name);
        found(Kind::BadHostPath, pod.workload.object, message, fix)
    };
    // The mount through which the driver has a folder of the node's under the node's own path.
    let mount_of = |folder: &Path| {
        let is_same =
            locate(pod.layout.pod, driver, folder.into()).place == Place::Node(folder.into());
        let mounts = driver.volume_mounts.items().iter();
        let holding = mounts.filter(|mount| is_same && folder.starts_with(&mount.mount_path));
        holding.max_by_key(|mount| mount.mount_path.len())
    };
    let (pods, staging) = (kubelet.join("pods"), kubelet.join(STAGING));
    let mounts_by_itself = is_privileged(driver) && !has_detour(pod, driver, &pods);
    // A driver that has no part of the kubelet's folder may hand its mounts to another plugin.
    let mut host_paths =
        pod.layout.pod.volumes.items().iter().filter_map(|it| it.host_path.as_ref());
    let was_meant = driver.volume_mounts.items().iter().any(is_bidirectional)
        || host_paths.any(|host| pods.starts_with(&host.path));
    let share = "set `mountPropagation: Bidirectional` on that mount";
    let unshared = |folder: &Path| {
        let folder = folder.display();
        fault(format!("mounts {folder} without Bidirectional, so pods get empty folders"), share)
    };
    match (mount_of(&pods), mount_of(&staging)) {
        (None, _) => {
            let why = format!("does not have the node's {} at that same path", pods.display());
            let fix =
                "mount the kubelet's folder at its own path, and use one such folder throughout";
            Some(certain_if(mounts_by_itself && was_meant, fault(why, fix)))
        }
        (Some(mount), _) if !is_bidirectional(mount) => {
            Some(certain_if(mounts_by_itself, unshared(&pods)))
        }
        // Not every driver stages its volumes.
        (_, Some(mount)) if !is_bidirectional(mount) => Some(warning(unshared(&staging))),
        _ => (kubelet != Path::new(KUBELET_FOLDER)).then(|| {
            let why = format!("takes {} for the kubelet's folder", kubelet.display());
            warning(fault(why, &format!("use {KUBELET_FOLDER}, unless your nodes differ")))
        }),
    }
}

/// Whether mounts can reach `folder` through another container, or through a copy of the node's
/// root such as `/host`.
fn has_detour(pod: &Pod, driver: &Container, folder: &Path) -> bool {
    pod.others().any(|container| {
        let mut mounts = container.volume_mounts.items().iter().filter(|it| is_bidirectional(it));
        mounts.any(|mount| {
            let Place::Node(root) = mounted_at(pod, container, mount) else { return false };
            let at = Path::new(&mount.mount_path);
            let is_copy = at != root && root.strip_prefix("/").is_ok_and(|it| at.ends_with(it));
            folder.starts_with(&root) && (is_copy || container.name != driver.name)
        })
    })
}

fn mounted_at(pod: &Pod, container: &Container, mount: &VolumeMount) -> Place {
    locate(pod.layout.pod, container, mount.mount_path.clone().into()).place
}

fn unregistered(release: &Release) -> Option<Finding> {
    let controller = release.running(Program::CsiProvisioner).find(|it| it.workload.is_own)?;
    let linux = || release.pods.iter().filter(|pod| !pod.layout.is_for_windows());
    // A driver may register by itself.
    let registers = |pod: &Pod| {
        let names_registry = |container: &Container| {
            let mounts = container.volume_mounts.items().iter();
            let mut places = mounts.map(|mount| mounted_at(pod, container, mount));
            container.command_line().any(|word| word.contains(REGISTRY))
                || places.any(|it| matches!(it, Place::Node(path) if path.ends_with(REGISTRY)))
        };
        pod.layout.registration().is_some() || pod.others().any(names_registry)
    };
    let is_denied = release.declares(Capability::Mount) == Some(false);
    if is_denied || linux().any(registers) || !release.is_complete() {
        return None;
    }
    // The folder among a pod's volumes shows that the pod was meant to register.
    let meant = linux().find(|pod| {
        let mut paths =
            pod.layout.pod.volumes.items().iter().filter_map(|it| it.host_path.as_ref());
        paths.any(|host| Path::new(&host.path).ends_with(REGISTRY))
    });
    let object = meant.map_or(controller.workload, |pod| pod.workload).object;
    let message = "nothing registers the driver with the kubelet, so no pod can mount its volumes";
    let fix = "run the node plugin with csi-node-driver-registrar beside it";
    Some(certain_if(meant.is_some(), found(Kind::DriverNotRegistered, object, message.into(), fix)))
}
