//! Whether the sidecars call the socket that the driver serves.

use std::path::Path;

use k8s_openapi::api::core::v1::Container;
use pvcheck_model::finding::{Finding, Kind};
use pvcheck_model::k8s::prelude::*;

use super::release::{Pod, Release};
use super::{certain_if, found};
use crate::programs::CommandLine;
use crate::programs::layout::{Location, Place, Sidecar, locate};

pub(super) fn check(release: &Release) -> Vec<Finding> {
    let mut findings = Vec::new();
    for pod in release.linux_pods() {
        findings.extend(undefined_volumes(pod));
        // Where all the sidecars miss the driver in one way, that is one fault.
        let mut faults: Vec<(Fault, Vec<&str>)> = Vec::new();
        for sidecar in &pod.layout.sidecars {
            let Some(fault) = fault(release, pod, sidecar) else { continue };
            match faults.iter_mut().find(|(known, _)| *known == fault) {
                Some((_, callers)) => callers.push(&sidecar.container.name),
                None => faults.push((fault, vec![&sidecar.container.name])),
            }
        }
        findings.extend(faults.into_iter().map(|(Fault { called, why, is_certain }, callers)| {
            let calls = if callers.len() == 1 { "calls" } else { "call" };
            let (id, callers) = (&pod.workload.id, callers.join(", "));
            let message = format!("in {id}, {callers} {calls} the driver at {called}, {why}");
            let fix =
                "make `--csi-address` and the driver's endpoint lead to one file in one volume";
            certain_if(
                is_certain,
                found(Kind::DriverUnreachable, pod.workload.object, message, fix),
            )
        }));
    }
    findings
}

#[derive(PartialEq)]
struct Fault {
    called: String,
    why: String,
    is_certain: bool,
}

fn fault(release: &Release, pod: &Pod, sidecar: &Sidecar) -> Option<Fault> {
    let Location { path, place } = sidecar.socket.as_ref()?;
    let fault = |why, is_certain| Some(Fault { called: place.to_string(), why, is_certain });
    if let Place::Private { .. } = place {
        let why = "which is in none of its volumes".to_owned();
        let called = path.display().to_string();
        return Some(Fault { called, why, is_certain: !is_linked(pod, sidecar.container, path) });
    }
    // A socket on the node may be served from another pod.
    let is_near = |other: &&Pod| {
        other.workload.id == pod.workload.id
            || matches!(place, Place::Node(_)) && pod.layout.drivers.is_empty()
    };
    let containers = || {
        let near = release.pods.iter().filter(is_near);
        near.flat_map(|pod| pod.others().map(move |container| (pod, container)))
    };
    if containers().any(|(pod, container)| may_serve(pod, container, place)) {
        return None;
    }
    if let Some(driver) = pod.layout.driver()
        && let Some(served) = &driver.socket
    {
        let is_certain = !is_linked(pod, driver.container, &served.path);
        return fault(format!("but {} serves {}", driver.container.name, served.place), is_certain);
    }
    if !containers().any(|(pod, container)| pod.layout.view(container, place).is_some()) {
        let is_certain = release.is_complete() || !matches!(place, Place::Node(_));
        // A driver that runs on the node itself is in no manifest.
        return fault("which no driver mounts".to_owned(), is_certain && pod.others().count() > 0);
    }
    // The driver has a default of its own, so the sidecars can only be held against each other.
    let common = pod.layout.called_socket().filter(|common| *common != place)?;
    fault(format!("but another sidecar calls {common}"), pod.others().count() == 1)
}

/// Whether `container` is told of the socket, and is the driver or a proxy in front of it.
fn may_serve<'a>(pod: &Pod<'a>, container: &'a Container, place: &Place) -> bool {
    let own = pod.layout.as_driver(container).socket;
    let driver = pod.layout.driver().map(|driver| driver.container);
    // Another copy of the driver's image may serve a driver of its own, or probe the first.
    if driver.is_some_and(|driver| driver.name != container.name && driver.image == container.image)
    {
        let sidecars = &pod.layout.sidecars;
        let is_doubled = |it: &Sidecar| sidecars.iter().filter(|s| s.kind == it.kind).count() > 1;
        if !sidecars.iter().any(is_doubled) {
            return false;
        }
    }
    let Some((path, _)) = pod.layout.view(container, place) else { return false };
    let (line, path) = (CommandLine::of(container), path.to_string_lossy());
    let names = |text: &str| {
        let mut words = text.split([' ', ',', '\n', '"', '\'']);
        words.any(|word| word.ends_with(path.trim_start_matches('/')))
    };
    // An endpoint that is given in a flag overrides the variables.
    let mut variables = line.variables().filter(|_| own.is_none());
    own.as_ref().is_some_and(|own| own.place == *place)
        || line.words().iter().any(|word| names(word))
        || variables.any(|(_, value)| names(value))
}

/// Most images link `/var/run` to `/run`, so a path in one may be mounted through the other.
fn is_linked(pod: &Pod, container: &Container, path: &Path) -> bool {
    [("/var/run", "/run"), ("/run", "/var/run")].iter().any(|(from, to)| {
        let other = path.strip_prefix(from).map(|below| Path::new(to).join(below));
        let place = other.map(|other| locate(pod.layout.pod, container, other).place);
        place.is_ok_and(|place| !matches!(place, Place::Private { .. }))
    })
}

/// The API server refuses a pod that mounts a volume which it does not have.
fn undefined_volumes(pod: &Pod) -> Vec<Finding> {
    let (spec, workload) = (pod.layout.pod, pod.workload);
    let claims = workload.object.value["spec"]["volumeClaimTemplates"].as_array();
    let is_defined = |name: &str| {
        spec.volumes.items().iter().any(|volume| volume.name == name)
            || claims.into_iter().flatten().any(|claim| claim["metadata"]["name"] == name)
    };
    let mounts = spec.all_containers().flat_map(|container| container.volume_mounts.items());
    let mut names: Vec<_> = mounts.map(|it| &*it.name).filter(|name| !is_defined(name)).collect();
    names.sort_unstable();
    names.dedup();
    let finding = |name| {
        let message = format!("{} mounts the volume {name}, which it does not define", workload.id);
        found(Kind::Other, workload.object, message, "define the volume, or correct the name")
    };
    names.into_iter().map(finding).collect()
}
