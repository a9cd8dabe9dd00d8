//! Containers that keep exiting, and images that will not pull.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod};
use pvcheck_model::finding::{Excerpt, Finding, Fix, Kind, Scope};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::ObjectRef;

use super::Diagnosis;
use super::exits::is_completion;
use super::table::FATAL_EXITS;
use super::traces::note;
use crate::finding_set::one_line;
use crate::programs::Program;

/// The reasons under which the kubelet holds a container back for its image.
const PULL_FAILURES: [&str; 4] =
    ["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"];
/// What a registry or the kubelet says when trying again will not help.
const FINAL_PULL_ERRORS: [&str; 7] = [
    "not found",
    "manifest unknown",
    "denied",
    "unauthorized",
    "no match for platform",
    "invalidimagename",
    "errimageneverpull",
];

/// A container of the variant's that is down now.
pub(super) struct Trouble<'a> {
    pub pod: &'a Pod,
    pub container: &'a str,
    pub program: Option<Program>,
    pub finding: Finding,
    /// How often it has failed, for one that exits.
    pub exits: u64,
    /// Whether waiting longer will not help.
    pub is_final: bool,
}

impl Trouble<'_> {
    /// One exit proves little: a sidecar may start before what it needs.
    pub fn is_worth_showing(&self) -> bool {
        self.exits != 1
    }
}

/// The kubelet's reason and message for a container that waits for its image.
fn failed_pull(status: &ContainerStatus) -> Option<String> {
    let (reason, message) = (status.waiting_reason(), status.waiting()?.message.text());
    PULL_FAILURES.contains(&reason).then(|| one_line(&format!("{reason}: {message}")))
}

fn is_final_pull_error(text: &str) -> bool {
    let text = text.to_lowercase();
    FINAL_PULL_ERRORS.iter().any(|error| text.contains(error))
}

/// Whether `id` is the workload itself, or has a name that the workload would give what it makes.
pub(super) fn belongs_to(id: &ObjectRef, workload: &ObjectRef) -> bool {
    let is_made = matches!(&*id.kind, "Pod" | "ReplicaSet" | "Job")
        && id.namespace == workload.namespace
        && id.name.strip_prefix(&workload.name).is_some_and(|rest| rest.starts_with('-'));
    is_made || id == workload
}

impl Diagnosis {
    /// The variant's containers that are down now.
    pub(super) fn troubles(&self) -> impl Iterator<Item = Trouble<'_>> {
        let pods = self.owned_pods().filter(|(pod, _)| !pod.is_terminating());
        pods.flat_map(|(pod, _)| self.troubles_of(pod))
    }

    fn troubles_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = Trouble<'a>> {
        let statuses = pod.container_statuses().filter(|_| !self.upgrade.is_replacing(pod.uid()));
        statuses.filter_map(|status| self.trouble(pod, status))
    }

    fn trouble<'a>(&self, pod: &'a Pod, status: &'a ContainerStatus) -> Option<Trouble<'a>> {
        let container = &*status.name;
        let spec = pod.containers().find(|spec| spec.name == container)?;
        let (mut finding, exits, is_final) = match failed_pull(status) {
            Some(said) => {
                let (finding, is_final) = self.pull_finding(pod, spec, said);
                (finding, 0, is_final)
            }
            None => {
                let (finding, exits) = self.crash_finding(pod, status)?;
                // A hook often fails until what it waits for is up, and Helm knows when to give up.
                let is_hook = self.hooks.contains(&self.workload_of(&pod.reference()));
                (finding, exits, exits >= FATAL_EXITS && !is_hook)
            }
        };
        if exits > 0
            && let Some((mistake, summary)) = self.registrars_mistake(pod, container)
        {
            finding.message = format!("{mistake}, so {}", finding.message);
            finding.fix = Some(Fix { summary, snippet: None });
        }
        self.point_at_workload(&mut finding, &pod.reference());
        finding.namespace = pod.namespace().map(|namespace| Scope::Namespace(namespace.to_owned()));
        let program = Program::of(spec);
        Some(Trouble { pod, container, program, finding, exits, is_final })
    }

    fn crash_finding(&self, pod: &Pod, status: &ContainerStatus) -> Option<(Finding, u64)> {
        let container = &*status.name;
        let is_backing_off = status.waiting_reason() == "CrashLoopBackOff";
        let exit = if is_backing_off { status.last_terminated() } else { status.terminated() }?;
        let code = exit.exit_code;
        if is_completion(pod, status, exit) && !is_backing_off {
            return None;
        }
        let exits = u64::from(status.restart_count.unsigned_abs()) + 1;
        let id = pod.reference();
        let output = self.traces.get(&id).and_then(|trace| trace.output.get(container));
        let mut evidence: Vec<_> = output.into_iter().flatten().cloned().collect();
        // A program that could not be started has no output, and the runtime says why.
        let runtime = exit.message.as_deref().map(one_line);
        // A stack or a usage text follows the words that matter.
        let logged = self.traces.get(&id).into_iter().flat_map(|trace| &trace.logged);
        let dying = logged
            .filter(|it| it.reason == container && it.finding.kind == Kind::CrashLoop)
            .max_by_key(|symptom| symptom.last)
            .map(|symptom| &symptom.finding);
        let fix = dying.and_then(|finding| finding.fix.clone());
        let last = match (runtime.or(dying.map(|it| it.message.clone())), evidence.last()) {
            (Some(said), _) => format!(": {said}"),
            (None, Some(line)) => format!("; its last output: {}", line.text),
            (None, None) => ", with no output".to_owned(),
        };
        let reason =
            exit.reason.as_deref().filter(|reason| !matches!(*reason, "Error" | "Completed"));
        let how = format!(
            "exit code {code}{}",
            reason.map(|reason| format!(", {reason}")).unwrap_or_default()
        );
        let time = exit.finished_at.as_ref().map(|time| time.0);
        evidence.push(Excerpt {
            origin: format!("status of {id}"),
            time,
            text: format!("{how}, {} restarts", exits - 1),
        });
        let what = if exits > 1 || is_backing_off { "keeps exiting" } else { "exited" };
        let message =
            format!("container {container} of {} {what} ({how}){last}", self.workload_of(&id));
        let name = Some(container.to_owned());
        Some((
            Finding { kind: Kind::CrashLoop, message, name, fix, evidence, ..Finding::default() },
            exits,
        ))
    }

    fn pull_finding(&self, pod: &Pod, spec: &Container, said: String) -> (Finding, bool) {
        let id = pod.reference();
        let image = spec.image.text();
        // Once the kubelet backs off, its status no longer says what the registry answered.
        let warnings = self.traces.get(&id).into_iter().flat_map(|trace| &trace.warnings);
        let answer = warnings
            .filter(|warning| warning.finding.name.as_deref() == Some(image))
            .flat_map(|warning| &warning.finding.evidence)
            .find(|excerpt| is_final_pull_error(&excerpt.text))
            .cloned();
        let origin = format!("status of {id}");
        let excerpt = answer.unwrap_or(Excerpt { origin, time: Some(self.latest), text: said });
        let is_final = is_final_pull_error(&excerpt.text)
            || image.parse().is_ok_and(|image| self.unavailable.contains(&image));
        let finding = Finding {
            kind: Kind::ImagePull,
            message: format!(
                "image {image} of {} cannot be pulled: {}",
                self.workload_of(&id),
                excerpt.text
            ),
            name: Some(image.to_owned()),
            evidence: vec![excerpt],
            ..Finding::default()
        };
        (finding, is_final)
    }

    /// Since when a hook that has failed more than once has had nothing left to wait for, since
    /// every other pod of the variant is up.
    pub(super) fn hook_fails_since(&self, trouble: &Trouble) -> Option<Timestamp> {
        let hook = self.workload_of(&trouble.pod.reference());
        if trouble.exits == 0 || !self.hooks.contains(&hook) {
            return None;
        }
        let pods = self.owned_pods().map(|(pod, _)| pod).filter(|pod| !pod.uid().is_empty());
        let (own, others): (Vec<_>, Vec<_>) =
            pods.partition(|pod| belongs_to(&pod.reference(), &hook));
        let exits: u64 = own.iter().flat_map(|pod| self.troubles_of(pod)).map(|it| it.exits).sum();
        let is_trying =
            |pod: &&Pod| pod.phase() == "Succeeded" || self.troubles_of(pod).next().is_none();
        let is_up = |pod: &&Pod| pod.is_ready() || pod.has_ended();
        if exits < 2 || own.iter().any(is_trying) || !others.iter().all(is_up) {
            return None;
        }
        let started =
            own.iter().filter_map(|pod| pod.metadata.creation_timestamp.as_ref()).min()?;
        let ready =
            others.iter().filter_map(|pod| pod.condition("Ready")?.last_transition_time.as_ref());
        let ready = ready.max().map(|time| time.0);
        // The last try must have come after the last of them was up.
        let tries = own.iter().flat_map(|pod| self.troubles_of(pod));
        let last_try = tries.filter_map(|it| it.finding.evidence.last()?.time).max();
        (last_try > ready).then_some(ready.map_or(started.0, |ready| ready.max(started.0)))
    }

    /// Remembers why a pull failed, which the pod's status says only for a moment.
    pub(super) fn note_failed_pulls(&mut self, pod: &Pod) {
        for finding in self.findings_of(pod, |trouble| trouble.is_final && trouble.exits == 0) {
            let warnings = &mut self.traces.touch(&pod.reference()).warnings;
            note(warnings, finding, "ErrImagePull", self.latest);
        }
    }

    /// After the install, a crash loop stands even if its container happens to be up at the end.
    pub(super) fn settle_late_crash_loops(&mut self, pod: &Pod) {
        if self.install_finished.is_some() && !pod.is_terminating() {
            for finding in self.findings_of(pod, |trouble| trouble.exits >= FATAL_EXITS) {
                self.settled.add(finding);
            }
        }
    }

    /// Keeps the final troubles of a pod that is going away.
    pub(super) fn settle_crash_loops(&mut self, id: &ObjectRef) {
        let pod =
            self.objects.get::<Pod>(id).filter(|pod| self.owned_user(pod.account()).is_some());
        // Deleting a pod ends its containers too, so only a back-off shows that they were failing.
        let pod =
            pod.filter(|pod| pod.container_statuses().any(|status| status.waiting().is_some()));
        for finding in pod.map(|pod| self.findings_of(pod, |it| it.is_final)).unwrap_or_default() {
            self.settled.add(finding);
        }
    }

    fn findings_of(&self, pod: &Pod, wanted: impl Fn(&Trouble) -> bool) -> Vec<Finding> {
        self.troubles_of(pod).filter(wanted).map(|trouble| trouble.finding).collect()
    }

    /// The installed workload that a pod or a ReplicaSet comes from, or else the object itself.
    pub(super) fn workload_of(&self, id: &ObjectRef) -> ObjectRef {
        let makers = self.rbac.own_workloads().filter(|workload| belongs_to(id, workload));
        makers.max_by_key(|workload| workload.name.len()).unwrap_or(id).clone()
    }

    pub(super) fn point_at_workload(&self, finding: &mut Finding, id: &ObjectRef) {
        let workload = self.workload_of(id);
        finding.source = self.rbac.source(&workload);
        finding.object = Some(workload);
    }
}
