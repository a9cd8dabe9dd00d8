//! Whether a wait can still succeed and, once it has failed, why.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::storage::v1::StorageClass;
use pvcheck_model::evidence::Request;
use pvcheck_model::finding::{Finding, Kind};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::Account;
use pvcheck_model::wait::{Stage, Wait};

use super::Diagnosis;
use super::callers::could_be_for_lock;
use super::intake::is_unreachable_webhook;
use super::pods::Trouble;
use super::refusals::Attempt;
use super::table::{FAILURES, FINAL_CODES, FINAL_KINDS, GRACE, HOOK_PATIENCE, RENEW_DEADLINE};
use super::traces::Symptom;
use super::waits::Context;
use crate::finding_set::FindingSet;
use crate::programs::{PROVISIONING, Program};
use crate::rbac::{account_ref, request_of};
use crate::text::families::explains;

/// How many findings explain one wait.
const EXPLANATIONS: usize = 5;

/// A finding that keeps a wait from succeeding.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    /// The cause.
    pub finding: Finding,
    /// For a denial, the request that a `SubjectAccessReview` must still refuse.
    pub confirm: Option<Request>,
}

/// A blocker, with when it began and how long it gets to clear.
pub(super) struct Obstacle {
    pub finding: Finding,
    pub since: Timestamp,
    pub patience: SignedDuration,
}

impl Diagnosis {
    /// What blocks this wait, by the documented tables, with the surest cause first. Each cause
    /// gets a moment to clear, so the answer changes with `now` as well as with the evidence.
    pub fn blocker(&mut self, wait: &Wait, now: Timestamp) -> Vec<Blocker> {
        let context = self.context(wait);
        let is_due = |obstacle: &Obstacle| {
            now.duration_since(obstacle.since) >= obstacle.patience
                && now.duration_since(wait.since) >= GRACE
        };
        let obstacles = self.obstacles(&context);
        let silent = obstacles.is_empty().then(|| self.proven_silence(&context, now)).flatten();
        let findings = obstacles.into_iter().filter(is_due).map(|obstacle| obstacle.finding);
        let findings = self.conclude(findings.chain(silent).collect());
        let blocker = |finding: Finding| Blocker {
            confirm: request_of(&finding).filter(|_| finding.kind == Kind::RbacDenied),
            finding,
        };
        findings.into_iter().map(blocker).collect()
    }

    /// Why a wait ran out, with the likeliest cause first. From now on these are findings.
    pub fn explain(&mut self, wait: &Wait, now: Timestamp) -> Vec<Finding> {
        let context = self.context(wait);
        let is_stale = |finding: &Finding| {
            finding.kind == Kind::RbacDenied
                && request_of(finding).is_some_and(|r| self.rbac.allows(&r))
        };
        let obstacles = self.obstacles(&context).into_iter().map(|obstacle| obstacle.finding);
        let mut findings: Vec<_> = obstacles.filter(|finding| !is_stale(finding)).collect();
        if findings.is_empty() {
            findings.extend(self.proven_silence(&context, now));
        }
        if findings.is_empty() {
            findings = self.suspects(&context);
            findings.retain(|finding| !is_stale(finding));
        }
        self.conclude(findings)
    }

    /// Drops repeats, gives each finding its advice, and keeps those that are not kept already.
    fn conclude(&mut self, findings: Vec<Finding>) -> Vec<Finding> {
        let mut distinct = FindingSet::default();
        for finding in findings {
            distinct.add(finding);
        }
        let all = distinct.into_findings();
        let is_explained = |effect: &&Finding| all.iter().any(|cause| explains(cause, effect));
        let distinct = all.iter().filter(|it| !is_explained(it)).take(EXPLANATIONS).cloned();
        let findings: Vec<_> = distinct.map(|finding| self.advised(finding)).collect();
        for finding in &findings {
            let is_owned = finding.user.as_ref().is_some_and(|user| self.owned.contains(user));
            if !(is_owned && finding.verb.is_some()) {
                self.changed |= self.settled.add(finding.clone());
            }
        }
        findings
    }

    fn obstacles(&self, context: &Context) -> Vec<Obstacle> {
        let mut obstacles = Vec::new();
        for (refusal, attempt) in self.attempts().filter(|(_, attempt)| !attempt.got_past) {
            if refusal.finding.kind == Kind::RbacDenied
                && let Some(patience) = self.denial_blocks(context, attempt)
            {
                let finding = self.finding_for(refusal, attempt);
                obstacles.push(Obstacle { finding, since: attempt.first, patience });
            }
        }
        obstacles.extend(self.wiring_failures(context));
        obstacles.extend(self.lasting_failures(context));
        for warning in self.warnings(context) {
            if let Some(patience) = self.warning_blocks(context, warning) {
                obstacles.push(Obstacle {
                    finding: warning.finding.clone(),
                    since: warning.first,
                    patience,
                });
            }
        }
        let at_once = |finding| Obstacle { finding, since: context.wait.since, patience: GRACE };
        for trouble in self.troubles().filter(|trouble| self.trouble_blocks(context, trouble)) {
            obstacles.extend(self.fatal_words(&trouble).map(at_once));
            obstacles.extend(self.hook_fails_since(&trouble).map(|since| Obstacle {
                finding: trouble.finding.clone(),
                since,
                patience: HOOK_PATIENCE,
            }));
            obstacles.extend(trouble.is_final.then_some(trouble.finding).map(at_once));
        }
        if PROVISIONING.contains(&context.wait.stage) {
            let no_self_link =
                self.logged(context).filter(|s| s.finding.kind == Kind::SelflinkRemoved);
            obstacles.extend(no_self_link.map(|symptom| at_once(symptom.finding.clone())));
        }
        obstacles
    }

    /// How long after a denial the wait is blocked, if it is.
    fn denial_blocks(&self, context: &Context, attempt: &Attempt) -> Option<SignedDuration> {
        let Request { user, permission, namespace, name } = &attempt.request;
        let stage = context.wait.stage;
        let program = self.program_of(&attempt.caller(), context.driver);
        if could_be_for_lock(permission) {
            return self.lock_blocks(context, attempt, program);
        }
        let program = program?;
        let is_needed = program.needs(permission, stage);
        if stage == Stage::Install {
            return (is_needed && self.fails_readiness(context, user)).then_some(GRACE);
        }
        let is_for_this_wait = || {
            if permission.verb == "list" {
                return namespace.is_none() && !self.has_started(context, program);
            }
            let is_home = Account::from_user(user).is_some_and(|a| Some(a.namespace) == *namespace);
            let is_shared = matches!(&*permission.resource, "nodes" | "volumeattachments");
            (namespace.is_none()
                || is_home
                || context.related.iter().any(|id| id.namespace == *namespace))
                && name.as_deref().is_none_or(|name| is_shared || context.gave_name(name))
        };
        (is_needed && is_for_this_wait() && self.depends_on(context, user, program))
            .then_some(GRACE)
    }

    /// Whether the program is past the lists and the lock that it needs in order to start.
    fn has_started(&self, context: &Context, program: Program) -> bool {
        let has_served = context.driver.is_some_and(|driver| self.served.contains(driver));
        self.is_taken_up(context) || (program.is(Program::Provisioner) && has_served)
    }

    /// Whether one of the awaited pods runs as this user, and its readiness probe answers no.
    fn fails_readiness(&self, context: &Context, user: &str) -> bool {
        self.owned_pods().filter(|(_, owner)| owner == user).any(|(pod, _)| {
            let id = pod.reference();
            let mut warnings = self.traces.get(&id).into_iter().flat_map(|trace| &trace.warnings);
            context.concerns(&id)
                && warnings
                    .any(|warning| warning.finding.message.contains("Readiness probe failed: HTTP"))
        })
    }

    fn lock_blocks(
        &self,
        context: &Context,
        attempt: &Attempt,
        program: Option<Program>,
    ) -> Option<SignedDuration> {
        let Request { user, permission, name, .. } = &attempt.request;
        // A create has no name, so it is for one of the locks that the caller found missing.
        let read =
            self.callers.get(&attempt.caller()).into_iter().flat_map(|activity| &activity.locks);
        let mut names = read
            .filter(|(resource, lock)| {
                *resource == permission.resource && name.as_ref().is_none_or(|n| n == lock)
            })
            .map(|(_, lock)| lock.as_str());
        if context.wait.stage == Stage::Lock {
            let is_awaited = match context.wait.objects.is_empty() {
                true => permission.resource != "configmaps" && program?.is(Program::Provisioner),
                false => names.any(|lock| {
                    let is_lock = |name: &str| Program::Provisioner.takes(lock, name);
                    context.related.iter().any(|id| is_lock(&id.name))
                        || context.driver.is_some_and(is_lock)
                }),
            };
            return is_awaited.then_some(GRACE);
        }
        let program = program.filter(|program| program.works_in(context.wait.stage))?;
        // These programs use a lease for nothing else, whatever it is called.
        let is_its_lock = permission.resource == "leases"
            || context.driver.is_some_and(|driver| names.any(|lock| program.takes(lock, driver)));
        let is_renewal = permission.verb == "update";
        (is_its_lock
            && (is_renewal || !self.has_started(context, program))
            && self.depends_on(context, user, program))
        .then_some(if is_renewal { RENEW_DEADLINE } else { GRACE })
    }

    /// How long after a warning the wait is blocked, if it is.
    fn warning_blocks(&self, context: &Context, warning: &Symptom) -> Option<SignedDuration> {
        let finding = &warning.finding;
        FAILURES.iter().find(|(reasons, stages)| {
            reasons.contains(&&*warning.reason) && stages.contains(&context.wait.stage)
        })?;
        if finding.kind == Kind::Other || finding.family.is_some() {
            let said = &finding.evidence.first()?.text;
            let is_final = |code: &&str| said.contains(&format!("code = {code} "));
            // The kubelet calls a node plugin that may not be up yet.
            return (context.wait.stage != Stage::Mount && FINAL_CODES.iter().any(is_final))
                .then_some(GRACE);
        }
        let patience = FINAL_KINDS.iter().find(|(kind, _)| *kind == finding.kind)?.1;
        (!self.may_clear(finding)).then_some(patience)
    }

    /// Whether the cause of a warning is gone, or is about to go.
    pub(super) fn may_clear(&self, finding: &Finding) -> bool {
        let name = finding.name.clone().unwrap_or_default();
        match finding.kind {
            Kind::RbacDenied => finding.user.is_none() || finding.namespace.is_none(),
            Kind::MissingStorageClass => self.objects.any(&StorageClass::named(&name)).is_some(),
            Kind::MissingServiceAccount => {
                let namespace = finding.namespace.clone().and_then(Option::<String>::from);
                let account = Account { namespace: namespace.unwrap_or_default(), name };
                // Helm makes the release's own accounts only after its first hooks have run.
                match finding.object.as_ref().is_some_and(|it| self.hooks.contains(it)) {
                    true => (self.objects.any(&account_ref(&account)))
                        .is_some_and(|made| !made.uid().is_empty()),
                    false => self.rbac.has_account(&account),
                }
            }
            // A pod that is ending gives its share back.
            Kind::QuotaExceeded => self.owned_pods().any(|(pod, _)| {
                (pod.is_terminating() || pod.may_finish())
                    && matches!(pod.phase(), "Pending" | "Running")
            }),
            _ => is_unreachable_webhook(finding),
        }
    }

    /// Whether the wait needs the container that is down.
    pub(super) fn trouble_blocks(&self, context: &Context, trouble: &Trouble) -> bool {
        let id = trouble.pod.reference();
        if context.wait.stage == Stage::Install {
            return context.concerns(&id);
        }
        let is_helper = context.gave_name(&id.name);
        let does_the_work = |(program, user): (Program, String)| {
            let has_twin = self.owned_pods().any(|(pod, owner)| {
                owner == user
                    && pod
                        .container_statuses()
                        .any(|it| it.name == trouble.container && it.is_running())
            });
            !has_twin
                && program.works_in(context.wait.stage)
                && self.depends_on(context, &user, program)
        };
        is_helper
            || trouble
                .program
                .zip(self.owned_user(trouble.pod.account()))
                .is_some_and(does_the_work)
    }

    /// The denial, or the lack on the node, with which a container's output ended, and which is why
    /// it exited.
    fn fatal_words(&self, trouble: &Trouble) -> Option<Finding> {
        let trace = self.traces.get(&trouble.pod.reference()).filter(|_| trouble.exits > 0)?;
        let last = trace.output.get(trouble.container)?.back()?.time;
        let symptom = trace
            .logged
            .iter()
            .find(|symptom| symptom.reason == trouble.container && Some(symptom.last) == last)?;
        let is_fatal =
            matches!(symptom.finding.kind, Kind::RbacDenied | Kind::MissingNodePrerequisite);
        (is_fatal && !self.may_clear(&symptom.finding)).then(|| symptom.finding.clone())
    }

    /// The warnings about the wait's objects, the awaited one's first.
    pub(super) fn warnings(&self, context: &Context) -> Vec<&Symptom> {
        let traces: Vec<_> = match context.wait.stage {
            Stage::Install => {
                self.traces.iter().filter(|(id, _)| context.concerns(id)).map(|(_, t)| t).collect()
            }
            _ => context.related.iter().filter_map(|id| self.traces.get(id)).collect(),
        };
        traces.into_iter().flat_map(|trace| trace.warnings.iter().rev()).collect()
    }

    /// What the variant's containers have complained of since the wait began.
    pub(super) fn logged(&self, context: &Context) -> impl Iterator<Item = &Symptom> {
        let (since, is_install) = (context.wait.since, context.wait.stage == Stage::Install);
        let all = self.traces.iter().flat_map(|(_, trace)| &trace.logged);
        all.filter(move |symptom| is_install || symptom.last >= since)
    }
}
