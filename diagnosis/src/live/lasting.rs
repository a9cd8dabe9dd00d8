//! Warnings of the families that no retry gets past, unless something in the cell mends them.

use std::path::Path;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use pvcheck_model::evidence::{Permission, Request};
use pvcheck_model::finding::{Finding, Kind};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::ObjectRef;
use pvcheck_model::wait::Stage;

use super::Diagnosis;
use super::blocking::Obstacle;
use super::objects::class_of;
use super::table::{FAILURES, GRACE, POD_FAILURES, UNSCHEDULED};
use super::traces::Symptom;
use super::waits::Context;
use crate::programs::PROVISIONING;
use crate::text::families;

/// What the scheduler says of an obstacle that another pod's start or end, or the node itself,
/// takes away.
const PASSING_PLACEMENT: [&str; 7] = [
    "pod affinity",
    "anti-affinity",
    "spread",
    "free ports",
    "node.kubernetes.io/",
    "not-ready",
    "uninitialized",
];

fn host_paths(pod: &Pod) -> impl Iterator<Item = &Path> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.items());
    volumes.filter_map(|volume| Some(Path::new(&volume.host_path.as_ref()?.path)))
}

impl Diagnosis {
    /// The warnings about the wait's objects that their family's row lets end it.
    pub(super) fn lasting_failures(&self, context: &Context) -> Vec<Obstacle> {
        let traces = self.traces.iter().filter(|(id, _)| context.concerns(id));
        let warnings = traces.flat_map(|(id, it)| it.warnings.iter().map(move |it| (id, it)));
        let obstacle = |(id, warning): (&ObjectRef, &Symptom)| {
            let patience = SignedDuration::from_secs(families::of(&warning.finding)?.ends_wait?);
            // All but the scheduler try again, so a failure that was not repeated has passed.
            let has_lasted = warning.last.duration_since(warning.first) >= patience / 2
                || warning.reason == UNSCHEDULED
                || warning.reason == "Failed";
            let blocks = has_lasted
                && self.holds_up(context.wait.stage, id, &warning.reason)
                && !self.expected_refusals.contains(id)
                && !self.may_be_mended(id, warning);
            blocks.then(|| Obstacle {
                finding: warning.finding.clone(),
                since: warning.first,
                patience: patience.max(GRACE),
            })
        };
        warnings.filter_map(obstacle).collect()
    }

    /// Whether a warning with this reason is about this step, and its object is still at it.
    fn holds_up(&self, stage: Stage, id: &ObjectRef, reason: &str) -> bool {
        if id.kind != Pod::KIND {
            return FAILURES
                .iter()
                .any(|(it, steps)| it.contains(&reason) && steps.contains(&stage));
        }
        let needs_the_pod = matches!(stage, Stage::Install | Stage::Mount)
            || PROVISIONING.contains(&stage) && reason == UNSCHEDULED;
        let is_held = |pod: &Pod| match reason {
            UNSCHEDULED => pod.node_name().is_empty(),
            _ => pod.phase() == "Pending",
        };
        let pod = self.objects.get::<Pod>(id).filter(|pod| !pod.is_terminating());
        needs_the_pod && POD_FAILURES.contains(&reason) && pod.is_some_and(is_held)
    }

    /// Whether the cause is gone, or something in the cell may yet take it away.
    fn may_be_mended(&self, id: &ObjectRef, warning: &Symptom) -> bool {
        let finding = &warning.finding;
        let name = finding.name.as_deref();
        match finding.kind {
            _ if warning.reason == UNSCHEDULED => self.may_find_a_node(finding),
            Kind::MissingSecret => {
                // One of that name may be in another namespace, which only a later failure shows.
                name.and_then(|name| self.secrets.get(name)).is_some_and(|at| *at >= warning.last)
                    || self.issues_secrets
                    || self.anyone_may("create secrets", id.namespace.as_deref())
            }
            Kind::BadHostPath => name.is_some_and(|path| self.may_be_made(Path::new(path), id)),
            _ => false,
        }
    }

    fn may_find_a_node(&self, finding: &Finding) -> bool {
        let mut words = finding.evidence.iter().map(|excerpt| &excerpt.text);
        // A user's own cluster may grow, and a pod that is ending gives its room back.
        !self.has_audit_log
            || words.any(|text| PASSING_PLACEMENT.iter().any(|sign| text.contains(sign)))
            || finding.kind == Kind::NoCapacity
                && self.owned_pods().any(|(pod, _)| pod.is_terminating())
            || self.anyone_may("patch nodes", None)
            || self.anyone_may("update nodes", None)
    }

    /// Whether another of the variant's pods, which is not stuck itself, can write at this path.
    fn may_be_made(&self, path: &Path, stuck: &ObjectRef) -> bool {
        self.owned_pods().any(|(pod, _)| {
            let id = pod.reference();
            let mut warnings = self.traces.get(&id).into_iter().flat_map(|it| &it.warnings);
            id != *stuck
                && !warnings.any(|warning| warning.finding.name.as_deref() == path.to_str())
                && host_paths(pod).any(|own| path.starts_with(own) || own.starts_with(path))
        })
    }

    fn anyone_may(&self, permission: &str, namespace: Option<&str>) -> bool {
        let Ok(permission) = permission.parse::<Permission>() else { return false };
        self.owned_pods().filter(|(pod, _)| !pod.has_ended()).any(|(pod, user)| {
            [namespace, pod.namespace()].into_iter().any(|namespace| {
                self.rbac.allows(&Request {
                    user: user.clone(),
                    permission: permission.clone(),
                    namespace: namespace.map(str::to_owned),
                    name: None,
                })
            })
        })
    }

    /// Notes that a Secret of this name exists.
    pub fn secret_exists(&mut self, name: String) {
        if self.secrets.len() < super::OBJECTS_PER_KIND {
            self.secrets.insert(name, self.latest);
        }
    }

    /// Points a warning's finding at what to change: the workload, or else the claim's class.
    pub(super) fn locate(&self, finding: &mut Finding, id: &ObjectRef) {
        let pod = self.objects.get::<Pod>(id);
        if pod.is_some_and(|pod| self.owned_user(pod.account()).is_some()) {
            return self.point_at_workload(finding, id);
        }
        let related = super::objects::related(&self.objects, std::slice::from_ref(id));
        let claim = related.iter().find_map(|id| self.objects.get::<PersistentVolumeClaim>(id));
        if let Some(class) = claim.and_then(|claim| class_of(&self.objects, claim)) {
            finding.source = self.rbac.source(&class.reference());
            finding.object = Some(class.reference());
        }
    }
}
