//! Sockets and registrations that cannot work, where a log or an event shows it and the pods'
//! own specs say why. Either alone proves nothing, since a driver may only be slow.

use std::path::Path;

use k8s_openapi::api::core::v1::Pod;
use pvcheck_model::finding::{Blame, Finding, Fix, Kind};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::wait::Stage;

use super::Diagnosis;
use super::blocking::Obstacle;
use super::table::{GRACE, PATIENCE};
use super::traces::Symptom;
use super::waits::Context;
use crate::programs::Program;
use crate::programs::layout::{Place, PodLayout, Sidecar, SidecarKind};

/// The folder that the kubelet of a throwaway cluster watches for plugins.
const REGISTRY: &str = "/var/lib/kubelet/plugins_registry";

/// What is wrong, and what to do about it.
type Mistake = (String, String);

impl Diagnosis {
    pub(super) fn wiring_failures(&self, context: &Context) -> Vec<Obstacle> {
        let mut obstacles = Vec::new();
        let unregistered = self.warnings(context).into_iter().find(|warning| {
            warning.finding.kind == Kind::DriverNotRegistered
                || warning.finding.family.as_deref() == Some("no-topology")
        });
        let unregistered = unregistered.filter(|_| !self.is_registered(context));
        for (pod, user) in self.owned_pods().filter(|(pod, _)| !pod.is_terminating()) {
            let logged = self.traces.get(&pod.reference()).into_iter().flat_map(|it| &it.logged);
            let mut unanswered =
                logged.filter(|it| it.finding.kind == Kind::DriverUnreachable).peekable();
            let is_suspect = unregistered.is_some() || unanswered.peek().is_some();
            let Some(layout) = pod.spec.as_ref().filter(|_| is_suspect).map(PodLayout::of) else {
                continue;
            };
            for symptom in unanswered {
                let mut sidecars = layout.sidecars.iter();
                let mistake = sidecars
                    .find(|sidecar| sidecar.container.name == symptom.reason)
                    .filter(|sidecar| self.needs_sidecar(context, pod, &user, sidecar))
                    .and_then(|sidecar| self.wrong_socket(&layout, sidecar));
                obstacles.extend(mistake.map(|mistake| Obstacle {
                    finding: self.miswired(pod, symptom.finding.clone(), mistake),
                    since: symptom.first,
                    patience: GRACE,
                }));
            }
            if let Some(warning) = unregistered
                && let Some(mistake) = self.wrong_registration(&layout)
            {
                obstacles.push(Obstacle {
                    finding: self.miswired(pod, not_registered(context, warning), mistake),
                    since: warning.first,
                    patience: PATIENCE,
                });
            }
        }
        obstacles
    }

    /// A registrar exits when the kubelet cannot reach the driver at the path that it was told.
    pub(super) fn registrars_mistake(&self, pod: &Pod, container: &str) -> Option<Mistake> {
        let layout = PodLayout::of(pod.spec.as_ref()?);
        layout.sidecar(SidecarKind::Registrar).filter(|it| it.container.name == container)?;
        self.wrong_registration(&layout)
    }

    fn miswired(&self, pod: &Pod, seen: Finding, (message, summary): Mistake) -> Finding {
        let fix = Some(Fix { summary, snippet: None });
        let mut finding = Finding { message, fix, blame: Some(Blame::Chart), next: None, ..seen };
        self.point_at_workload(&mut finding, &pod.reference());
        finding
    }

    fn is_registered(&self, context: &Context) -> bool {
        self.registered_drivers().any(|name| Some(name) == context.driver)
    }

    fn needs_sidecar(&self, context: &Context, pod: &Pod, user: &str, sidecar: &Sidecar) -> bool {
        match (context.wait.stage, Program::of(sidecar.container)) {
            (Stage::Install, _) => context.concerns(&pod.reference()),
            (Stage::Mount, _) if sidecar.kind == SidecarKind::Registrar => {
                !self.is_registered(context)
            }
            (stage, program) => program.is_some_and(|program| {
                program.works_in(stage) && self.depends_on(context, user, program)
            }),
        }
    }

    fn wrong_socket(&self, layout: &PodLayout, sidecar: &Sidecar) -> Option<Mistake> {
        let (name, called) = (&sidecar.container.name, sidecar.socket.as_ref()?);
        let served = layout.driver().and_then(|driver| driver.socket.as_ref());
        let calls = format!("container {name} calls the driver at {}", called.path.display());
        // Where the driver's own flag is not known, the sidecars that do reach it show its socket.
        let answered = || {
            let others = self.owned_pods().filter_map(|(pod, _)| {
                let own = PodLayout::of(pod.spec.as_ref()?);
                let is_here = own.pod == layout.pod;
                let sockets = own.sidecars.into_iter().filter_map(move |other| {
                    let place = other.socket?.place;
                    let is_shared = is_here || matches!(place, Place::Node(_));
                    (is_shared && self.has_connected(pod, &other.container.name)).then_some(place)
                });
                Some(sockets)
            });
            let places: Vec<_> = others.flatten().collect();
            places.first().filter(|first| places.iter().all(|place| place == *first)).cloned()
        };
        let right = served.map(|socket| socket.place.clone()).or_else(answered)?;
        if right == called.place {
            return None;
        }
        let fix = match layout.view(sidecar.container, &right) {
            Some((path, _)) => format!("give {name} `--csi-address={}`", path.display()),
            None => format!("put the socket in a volume that both the driver and {name} mount"),
        };
        Some((format!("{calls}, which is {}, but the driver serves {right}", called.place), fix))
    }

    fn has_connected(&self, pod: &Pod, container: &str) -> bool {
        self.traces.get(&pod.reference()).is_some_and(|trace| trace.connected.contains(container))
    }

    fn wrong_registration(&self, layout: &PodLayout) -> Option<Mistake> {
        let registration = layout.registration()?;
        let watched = Place::Node(REGISTRY.into());
        // Only of a throwaway cluster is it known where its kubelet looks.
        let folder = registration.folder.filter(|it| self.has_audit_log && it.place != watched);
        if let Some(folder) = folder {
            return Some((
                format!(
                    "the driver registers in {}, where the kubelet does not look",
                    folder.place
                ),
                format!("mount the node's {REGISTRY} at {}", folder.path.display()),
            ));
        }
        let told = registration.driver_socket?;
        let socket = &layout.sidecar(SidecarKind::Registrar)?.socket.as_ref()?.place;
        let fix = match socket {
            Place::Node(path) if is_same_file(path, &told) => return None,
            Place::Node(path) => format!("pass `--kubelet-registration-path={}`", path.display()),
            _ => "put the driver's socket in a hostPath volume, at that path".to_owned(),
        };
        let told = told.display();
        Some((format!("the kubelet is told that the driver is at {told}, but it is {socket}"), fix))
    }
}

/// On a node, `/var/run` is a link to `/run`.
fn is_same_file(one: &Path, other: &Path) -> bool {
    let real = |path| Path::strip_prefix(path, "/var").ok().filter(|it| it.starts_with("run"));
    let [one, other] = [one, other].map(|path| real(path).or(path.strip_prefix("/").ok()));
    one == other
}

fn not_registered(context: &Context, warning: &Symptom) -> Finding {
    Finding {
        kind: Kind::DriverNotRegistered,
        name: context.driver.map(str::to_owned),
        evidence: warning.finding.evidence.clone(),
        ..Finding::default()
    }
}
