//! What may explain a wait that ran out with nothing known to block it.

use pvcheck_model::finding::{Finding, Kind};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::wait::Stage;

use super::Diagnosis;
use super::callers::could_be_for_lock;
use super::pods::Trouble;
use super::refusals::Attempt;
use super::table::FAILURES;
use super::traces::Symptom;
use super::waits::Context;
use crate::refusal::allowance;
use crate::text::families::is_symptom;

impl Diagnosis {
    /// What might explain a wait that nothing is known to block, the likeliest first.
    pub(super) fn suspects(&self, context: &Context) -> Vec<Finding> {
        let stage = context.wait.stage;
        let troubles = || {
            self.troubles()
                .filter(|t| stage != Stage::Install || context.concerns(&t.pod.reference()))
        };
        let (own, elsewhere): (Vec<_>, Vec<_>) =
            troubles().partition(|t| self.trouble_blocks(context, t));
        let mut findings: Vec<_> = own.into_iter().map(|trouble| trouble.finding).collect();

        let (named, unnamed): (Vec<_>, Vec<_>) = (self.warnings(context).into_iter())
            .filter(|warning| !self.is_passing(context, warning))
            .map(|warning| warning.finding.clone())
            .partition(|finding| finding.kind != Kind::Other && !is_symptom(finding));
        findings.extend(named);
        // A program that was refused something may be stuck in a way that the table does not know.
        let (telling, idle): (Vec<_>, Vec<_>) = (self.attempts())
            .filter(|(refusal, attempt)| {
                !attempt.got_past && allowance(&self.allow, &refusal.finding).is_none()
            })
            .partition(|(_, attempt)| self.may_hold_up(context, attempt));
        let refusals = |list: Vec<_>| {
            list.into_iter().map(|(refusal, attempt)| self.finding_for(refusal, attempt))
        };
        match stage {
            // A failed probe says less than the refusal behind it.
            Stage::Install => findings.extend(refusals(telling).chain(unnamed)),
            _ => findings.extend(unnamed.into_iter().chain(refusals(telling))),
        }
        findings.extend(
            elsewhere.into_iter().filter(Trouble::is_worth_showing).map(|trouble| trouble.finding),
        );
        if findings.is_empty() {
            findings.extend(self.likely_silence(context));
        }
        if findings.is_empty() {
            let mut logged: Vec<_> =
                self.logged(context).filter(|s| s.finding.kind != Kind::RbacDenied).collect();
            logged.sort_by_key(|symptom| std::cmp::Reverse(symptom.last));
            findings.extend(logged.into_iter().take(2).map(|symptom| symptom.finding.clone()));
            findings.extend(
                refusals(idle).filter(|finding| finding.resource.as_deref() != Some("events")),
            );
        }
        findings
    }

    fn may_hold_up(&self, context: &Context, attempt: &Attempt) -> bool {
        let permission = &attempt.request.permission;
        let is_harmless =
            permission.resource == "events" || permission.subresource.as_deref() == Some("log");
        let program = self.program_of(&attempt.caller(), context.driver);
        !is_harmless
            && match context.wait.stage {
                Stage::Install | Stage::Other => true,
                Stage::Lock => could_be_for_lock(permission),
                stage => program.is_some_and(|program| {
                    program.works_in(stage)
                        && self.depends_on(context, &attempt.request.user, program)
                }),
            }
    }

    /// Whether a warning is one that healthy runs have too, or only repeats a better finding.
    fn is_passing(&self, context: &Context, warning: &Symptom) -> bool {
        let finding = &warning.finding;
        let is_about_another_step = FAILURES.iter().any(|(reasons, stages)| {
            reasons.contains(&&*warning.reason) && !stages.contains(&context.wait.stage)
        });
        let is_repeat =
            matches!(finding.kind, Kind::CrashLoop | Kind::ImagePull) || warning.reason == "Failed";
        match finding.kind {
            _ if is_repeat && self.troubles().next().is_some() => true,
            Kind::MissingStorageClass | Kind::MissingServiceAccount => self.may_clear(finding),
            _ if is_about_another_step => {
                !matches!(context.wait.stage, Stage::Install | Stage::Other)
            }
            _ if matches!(finding.family.text(), "claim-not-bound" | "binding-timeout") => true,
            Kind::Other => ["the object has been modified", "unbound immediate", "binding volumes"]
                .iter()
                .any(|harmless| finding.message.contains(harmless)),
            _ => false,
        }
    }
}
