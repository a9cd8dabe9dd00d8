//! Puts pvcheck's own registrar and liveness probe where the real images cannot be had. Neither
//! calls the Kubernetes API, so no permission goes untested.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Container;
use pvcheck_diagnosis::programs::layout::{PodLayout, Sidecar, SidecarKind};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::Object;

use super::{edit_container, linux_pod, run_entry_point};

fn has_stand_in(sidecar: &&Sidecar) -> bool {
    matches!(sidecar.kind, SidecarKind::Registrar | SidecarKind::LivenessProbe)
        && !sidecar.is_wrapped()
}

/// The images, as written, that could be stood in for.
pub fn candidates(objects: &[Object]) -> BTreeSet<String> {
    let mut images = BTreeSet::new();
    for pod in objects.iter().filter_map(linux_pod) {
        let layout = PodLayout::of(&pod);
        let replaceable = layout.sidecars.iter().filter(has_stand_in);
        images.extend(replaceable.map(|it| it.container.image.text().to_owned()));
    }
    images
}

/// Stands in for the `unavailable` images, and returns the notes that say so.
pub fn replace(objects: &mut [Object], unavailable: &BTreeSet<String>) -> BTreeSet<String> {
    let mut notes = BTreeSet::new();
    for object in objects {
        let Some(pod) = linux_pod(object) else { continue };
        for Sidecar { kind, container, .. } in
            PodLayout::of(&pod).sidecars.iter().filter(has_stand_in)
        {
            let (theirs, ours) =
                (container.image.text(), format!("localhost/pvcheck/{kind}:stand-in"));
            if unavailable.contains(theirs) {
                edit_container(object, &container.name, |container| {
                    run_entry_point(container, &ours);
                    redirect_probes(container, *kind);
                });
                notes.insert(format!(
                    "pvcheck's own {ours} stands in for {theirs}, which cannot be had here."
                ));
            }
        }
    }
    notes
}

/// Older charts probe the registrar by running its binary in another mode.
fn redirect_probes(container: &mut Container, kind: SidecarKind) {
    let Container { liveness_probe, readiness_probe, startup_probe, .. } = container;
    let probes = [liveness_probe, readiness_probe, startup_probe].into_iter().flatten();
    for command in probes.filter_map(|probe| probe.exec.as_mut()?.command.as_mut()) {
        if command.first().is_some_and(|program| program.contains("registrar")) {
            let ours = ["/pvcheck", "__stand-in", kind.name(), "--"];
            command.splice(..1, ours.map(str::to_owned));
        }
    }
}
