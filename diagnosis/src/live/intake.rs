//! Takes each piece of evidence in, and sorts what is certain from what may heal.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Container, PersistentVolumeClaim, Pod};
use pvcheck_model::evidence::{AuditRecord, ClusterEvent, LogLine, REDACTED, Request};
use pvcheck_model::finding::{Excerpt, Finding, Kind};
use pvcheck_model::k8s::AnyObject;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::{Account, ObjectRef};

use super::Diagnosis;
use super::callers::Caller;
use super::refusals::{Attempt, SeenIn};
use super::traces::note;
use crate::finding_set::one_line;
use crate::live::objects::driver_of;
use crate::rbac::request_of;
use crate::refusal::{allowance, of_record};
use crate::text;

/// How many 401s wait for their pod to be seen.
const UNPLACED: usize = 64;
/// How many provisioner names are remembered as served.
const SERVED: usize = 1000;
/// The reason under which Kubernetes reports that it could not create a workload's pod.
pub(super) const FAILED_CREATE: &str = "FailedCreate";

/// Whether a webhook could not be reached, which is common while its pod starts.
pub(super) fn is_unreachable_webhook(finding: &Finding) -> bool {
    finding.kind == Kind::AdmissionDenied && finding.message.contains("failed calling")
}

/// Who wrote a message.
struct Author {
    /// The variant's account, where the message is in its pod's log.
    user: Option<String>,
    binary: String,
    /// Whether the request that it tells of was Kubernetes' own.
    is_kubernetes: bool,
    /// Whether its pod has the node's address, so that the audit log cannot tell its 401s apart.
    on_host_network: bool,
}

impl Diagnosis {
    /// Takes one record of the audit log.
    pub fn audit(&mut self, record: &AuditRecord) {
        self.has_audit_log = !self.is_audit_log_partial;
        let time = self.time(record.time);
        if self.is_uninstalling(time) {
            return;
        }
        if record.code == 401 && !self.owned.contains(&record.request.user) {
            if self.unplaced.len() == UNPLACED {
                self.unplaced.pop_front();
            }
            self.unplaced.push_back(record.clone());
            return self.place_unauthenticated();
        }
        let caller = Caller::of(record);
        self.callers.note(&caller, &record.request, record.decision);
        match of_record(record) {
            Some(mut finding) => {
                if let Some((account, pod)) =
                    Account::from_user(&caller.user).zip(record.pod_name.as_ref())
                {
                    self.point_at_workload(&mut finding, &Pod::at(&account.namespace, pod));
                }
                let is_old =
                    record.pod_uid.as_ref().is_some_and(|it| self.upgrade.is_replacing(it));
                if !is_old && !self.upgrade.precedes(time) {
                    self.refused(finding, caller.binary, time, true);
                } else if self.owned.contains(&caller.user) {
                    self.upgrade.findings.add(finding);
                }
            }
            None => self.refusals.accepted(record),
        }
    }

    /// Takes one line from the log of one of the variant's containers.
    pub fn log(&mut self, line: &LogLine) {
        let time = self.time(line.time);
        if self.upgrade.precedes(time)
            || self.upgrade.is_replacing_named(&line.pod)
            || self.is_uninstalling(time)
        {
            return;
        }
        let origin = format!("log of {}, container {}", line.pod, line.container);
        let excerpt = Excerpt { origin, time: Some(time), text: one_line(&line.text) };
        if !excerpt.text.is_empty() {
            self.changed |= self.exits.print(&line.pod, &line.container, &excerpt);
            self.traces.touch(&line.pod).print(&line.container, excerpt.clone());
        }
        if text::shows_a_connection(&line.text) {
            let trace = self.traces.touch(&line.pod);
            trace.connected.insert(line.container.clone());
            trace.logged.retain(|symptom| {
                symptom.reason != line.container || symptom.finding.kind != Kind::DriverUnreachable
            });
        }
        let mut findings = text::findings_in(&line.text);
        if findings.is_empty() {
            findings.extend(text::failure_in(&line.text));
        }
        let mut expected_refusals =
            self.expected_refusals.iter().filter_map(|id| id.namespace.as_deref());
        if findings.is_empty() || expected_refusals.any(|namespace| line.text.contains(namespace)) {
            findings.retain(|finding| finding.kind == Kind::RbacDenied);
        }
        for mut finding in findings {
            let pod = self.objects.get::<Pod>(&line.pod);
            let container = pod.and_then(|pod| pod.containers().find(|c| c.name == line.container));
            let author = Author {
                user: pod.and_then(|pod| self.owned_user(pod.account())),
                binary: container.map_or(&*line.container, Container::image_name).to_owned(),
                is_kubernetes: false,
                on_host_network: pod
                    .is_some_and(|pod| pod.uses_host_network() && !pod.is_terminating()),
            };
            finding.evidence = vec![excerpt.clone()];
            self.take_message(&finding, author, time);
            note(&mut self.traces.touch(&line.pod).logged, finding, &line.container, time);
        }
    }

    /// Takes one event about an object of the variant or of a scenario.
    pub fn event(&mut self, event: &ClusterEvent) {
        let time = self.time(event.time);
        // An event's time is cut to the second.
        let latest = time + SignedDuration::from_secs(1);
        if self.upgrade.precedes(latest) || self.is_uninstalling(latest) {
            return;
        }
        if event.warning {
            return self.warning(&event.object, &event.reason, &event.message, time);
        }
        match event.reason.as_str() {
            "Provisioning" | "ProvisioningSucceeded"
                if event.object.kind == PersistentVolumeClaim::KIND =>
            {
                self.traces.touch(&event.object).taken_up = true;
                let claim = self.objects.any(&event.object).filter(|_| self.served.len() < SERVED);
                self.served.extend(
                    claim.and_then(|claim| driver_of(&self.objects, claim)).map(str::to_owned),
                );
            }
            "SuccessfulCreate" => {
                let warnings = &mut self.traces.touch(&event.object).warnings;
                warnings.retain(|warning| warning.reason != FAILED_CREATE || warning.last > time);
            }
            _ => {}
        }
    }

    /// Takes an object as the cluster now has it.
    pub fn observe(&mut self, object: &AnyObject) {
        let is_owned = self.owned_user(object.account()).is_some();
        self.rbac.observe(object);
        self.keep(object.clone(), is_owned || object.kind() == PersistentVolumeClaim::KIND);
        match object {
            _ if self.uninstall.as_ref().is_some_and(|it| it.end == Timestamp::MAX) => {}
            AnyObject::Pod(pod) if is_owned => {
                self.changed = true;
                self.upgrade.see(pod);
                self.place_unauthenticated();
                self.note_failed_pulls(pod);
                self.note_exits(pod);
                self.settle_late_crash_loops(pod);
            }
            AnyObject::Deployment(deployment) if is_owned => self.note_refused_pods(deployment),
            _ => {}
        }
    }

    fn note_refused_pods(&mut self, deployment: &Deployment) {
        let id = deployment.reference();
        let mut conditions = deployment.status.iter().flat_map(|status| status.conditions.items());
        match conditions.find(|it| it.reason.text() == FAILED_CREATE && it.status == "True") {
            Some(failure) => {
                let time = self.time(failure.last_update_time.as_ref().map(|time| time.0));
                self.warning(&id, FAILED_CREATE, failure.message.text(), time);
            }
            None => self.traces.touch(&id).warnings.retain(|it| it.reason != FAILED_CREATE),
        }
    }

    pub(super) fn warning(&mut self, id: &ObjectRef, reason: &str, message: &str, time: Timestamp) {
        let text = one_line(&format!("{reason}: {message}"));
        let mut findings = text::findings_in(message);
        if findings.is_empty() {
            findings.push(Finding { message: format!("{id}: {text}"), ..Finding::default() });
        }
        let excerpt = Excerpt { origin: format!("events of {id}"), time: Some(time), text };
        for mut finding in findings {
            finding.evidence = vec![excerpt.clone()];
            if reason == FAILED_CREATE {
                self.point_at_workload(&mut finding, id);
                self.changed = true;
            } else if finding.family.is_some() {
                self.locate(&mut finding, id);
            }
            if !self.expected_refusals.contains(id) || finding.kind == Kind::RbacDenied {
                let is_kubernetes = reason == FAILED_CREATE;
                self.take_message(
                    &finding,
                    Author {
                        user: None,
                        binary: String::new(),
                        is_kubernetes,
                        on_host_network: false,
                    },
                    time,
                );
            }
            note(&mut self.traces.touch(id).warnings, finding, reason, time);
        }
    }

    /// Makes a finding of what cannot heal. The rest waits in the traces.
    fn take_message(&mut self, finding: &Finding, author: Author, time: Timestamp) {
        match finding.kind {
            Kind::RbacDenied => self.take_denial_message(finding.clone(), author, time),
            Kind::NoVolumePlugin | Kind::SelflinkRemoved => {
                self.changed |= self.settled.add(finding.clone())
            }
            Kind::CloudDenied => self.changed |= self.reported.add(finding.clone()),
            // The audit log has these too, and knows whose they are and whether they healed.
            Kind::AdmissionDenied | Kind::QuotaExceeded | Kind::RbacEscalation
                if !self.has_audit_log
                    && finding.family.is_none()
                    && !author.is_kubernetes
                    && !is_unreachable_webhook(finding) =>
            {
                self.changed |= self.reported.add(finding.clone());
            }
            Kind::Unauthenticated
                if author.user.is_some() && (author.on_host_network || !self.has_audit_log) =>
            {
                self.changed |= self.reported.add(Finding { user: author.user, ..finding.clone() });
            }
            _ => {}
        }
    }

    fn take_denial_message(&mut self, mut finding: Finding, author: Author, time: Timestamp) {
        let is_whole = finding.user.is_some() && finding.namespace.is_some();
        // A Secret's value may be part of the account's name.
        let is_redacted = finding.user.as_ref().is_some_and(|user| user.contains(REDACTED));
        finding.user = finding.user.filter(|_| !is_redacted).or(author.user);
        let Some(user) = finding.user.clone() else { return };
        let is_known = !is_whole
            && finding
                .evidence
                .iter()
                .any(|excerpt| self.refusals.corroborate(&user, &finding, excerpt));
        if is_whole || !(is_known || self.has_audit_log) {
            self.refused(finding, author.binary, time, false);
        }
    }

    fn refused(&mut self, finding: Finding, binary: String, time: Timestamp, audited: bool) {
        let Some(request) = request_of(&finding) else { return };
        let seen_in = match allowance(&self.allow, &finding) {
            Some(_) => SeenIn::Allowed,
            None if audited => SeenIn::Audit,
            None => SeenIn::Text,
        };
        let owned = self.owned.contains(&request.user);
        if !audited {
            let caller = Caller { user: request.user.clone(), binary: binary.clone() };
            self.callers.note(&caller, &request, None);
        }
        let after_install = self.install_finished.is_some_and(|finished| time > finished);
        let attempt = Attempt {
            request,
            binary,
            first: time,
            last: time,
            got_past: false,
            after_install,
            audited,
        };
        self.changed |= self.refusals.add(finding, attempt, seen_in, owned) && owned;
    }

    /// A 401 names no user, so it goes to the variant's pod that has its address. A pod that is
    /// being deleted loses its token by design, and the node's address is not a pod's own.
    fn place_unauthenticated(&mut self) {
        for record in std::mem::take(&mut self.unplaced) {
            let pod = self.objects.all::<Pod>().find(|pod| {
                pod.ip().is_some_and(|ip| ip == record.source_ip.text())
                    && !pod.uses_host_network()
                    && pod.phase() == "Running"
            });
            let Some(pod) = pod else {
                self.unplaced.push_back(record);
                continue;
            };
            let created = pod.metadata.creation_timestamp.as_ref().map(|time| time.0);
            let is_its_own = !pod.is_terminating()
                && created.zip(record.time).is_none_or(|(created, time)| created <= time);
            if let Some(user) = self.owned_user(pod.account()).filter(|_| is_its_own) {
                self.audit(&AuditRecord {
                    request: Request { user, ..record.request.clone() },
                    ..record
                });
            }
        }
    }
}
