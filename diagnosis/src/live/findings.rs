//! The findings that the evidence so far amounts to.

use std::collections::{BTreeMap, BTreeSet};

use pvcheck_model::evidence::Permission;
use pvcheck_model::finding::{Cause, Finding, Kind};
use pvcheck_model::object::Object;

use super::Diagnosis;
use super::callers::could_be_for_lock;
use super::intake::FAILED_CREATE;
use super::refusals::{Attempt, Refusal};
use super::table::PATIENCE;
use crate::advice::advise;
use crate::finding_set::{FindingSet, same_cause};
use crate::rbac::Remedy;
use crate::refusal::allowance;
use crate::text;

/// What a user's refusals share when they have one cause.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Shared {
    /// A wrong account, binding or namespace, which refuses many requests at once.
    Wiring(Remedy),
    Request {
        kind: Kind,
        permission: Permission,
        scope: Option<String>,
        name: Option<String>,
    },
}

/// The findings that [`Diagnosis::take_new`] has handed out.
#[derive(Debug, Default)]
pub(super) struct Shown {
    refusals: BTreeSet<(String, Shared, bool)>,
    others: FindingSet,
}

/// The refusals of one user that have one cause.
struct Group<'a> {
    key: (String, Shared, bool),
    members: Vec<(&'a Refusal, &'a Attempt)>,
}

fn by_first_evidence(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings
        .sort_by_key(|finding| finding.evidence.iter().filter_map(|excerpt| excerpt.time).min());
    findings
}

impl Diagnosis {
    /// Every finding, in order of first appearance. What has healed is left out.
    pub fn findings(&self) -> Vec<Finding> {
        let refusals = self.groups().into_iter().map(|group| self.finding_of(&group));
        by_first_evidence(refusals.chain(self.others()).collect())
    }

    /// The refusals of the variant's own requests. Those that config allows carry its reason.
    pub fn forbidden(&self) -> Vec<Finding> {
        let refusals = self.groups().into_iter().map(|group| self.finding_of(&group));
        let reported = self.reported.iter().map(|finding| self.advised(finding.clone()));
        by_first_evidence(refusals.chain(reported).collect())
    }

    /// Whether `no-forbidden` is bound to fail, since a refusal stands that no retry can get past.
    pub fn is_refused(&self) -> bool {
        let is_final = |(refusal, attempt): (&Refusal, &Attempt)| {
            // The roles get a moment after the install, since an operator may grant its own.
            let stands = !attempt.got_past
                && self
                    .install_finished
                    .is_some_and(|it| self.latest.duration_since(it) >= PATIENCE)
                && !self.rbac.allows(&attempt.request);
            (attempt.after_install || stands) && allowance(&self.allow, &refusal.finding).is_none()
        };
        let is_counted = |finding| allowance(&self.allow, finding).is_none();
        !self.upgrade.is_ahead
            && (self.reported.iter().any(is_counted) || self.attempts().any(is_final))
    }

    /// What is wrong with the variant's own workloads. It fails the cell whatever its cases did.
    pub fn workload_failures(&self) -> Vec<Finding> {
        let is_own = |finding: &Finding| {
            let workload = finding.object.as_ref().and_then(|id| self.objects.any(id));
            workload.is_some_and(|workload| self.owned_user(workload.account()).is_some())
        };
        let refused = Vec::from_iter(self.refused_pods().filter(is_own));
        let unpulled = self.troubles().filter(|trouble| trouble.is_final).map(|it| it.finding);
        let certain = Vec::from_iter(refused.into_iter().chain(unpulled));
        let is_certain = |finding: &Finding| match finding.kind {
            Kind::CrashLoop => finding.object.is_some(),
            _ => certain.iter().any(|certain| same_cause(certain, finding)),
        };
        self.others().filter(is_certain).collect()
    }

    /// The findings in the words with which an install failed, with the objects that they name.
    pub fn of_failed_install(&self, words: &str, objects: &[Object]) -> Vec<Finding> {
        let located = |mut finding: Finding| {
            let named = objects.iter().filter(|it| Some(it.name()) == finding.name.as_deref());
            // A chart gives objects of many kinds one name.
            let object = named.max_by_key(|it| words.contains(it.kind()).then(|| it.kind().len()));
            if let Some(object) = object.filter(|_| finding.kind == Kind::ObjectConflict) {
                finding.object = Some(object.reference());
                finding.source = Some(object.source.clone());
            }
            self.advised(finding)
        };
        text::findings_in(words).into_iter().map(located).collect()
    }

    /// The findings that have appeared since the last call.
    pub fn take_new(&mut self) -> Vec<Finding> {
        if !std::mem::take(&mut self.changed) {
            return Vec::new();
        }
        let mut shown = std::mem::take(&mut self.shown);
        // A pod can start a moment before its role is applied.
        let is_race = |(refusal, attempt): &(&Refusal, &Attempt)| {
            self.install_finished.is_none()
                && refusal.finding.kind == Kind::RbacDenied
                && self.rbac.allows(&attempt.request)
        };
        let mut new: Vec<_> = (self.groups().into_iter())
            .filter(|group| {
                !group.members.iter().all(is_race) && shown.refusals.insert(group.key.clone())
            })
            .map(|group| self.finding_of(&group))
            .collect();
        new.extend(self.others().filter(|finding| shown.others.add(finding.clone())));
        self.shown = shown;
        for finding in new.iter_mut().filter(|_| self.upgrade.is_ahead) {
            finding.message.insert_str(0, "the previous release: ");
        }
        by_first_evidence(new)
    }

    /// The findings that are not refusals by the API server.
    fn others(&self) -> impl Iterator<Item = Finding> {
        let mut all = FindingSet::default();
        let troubles = self.troubles().filter(|trouble| trouble.is_worth_showing());
        let kept = self.reported.iter().chain(self.settled.iter()).cloned();
        let kept = kept.chain(self.crashes());
        for finding in
            troubles.map(|trouble| trouble.finding).chain(self.refused_pods()).chain(kept)
        {
            all.add(finding);
        }
        all.into_findings().into_iter().map(|finding| self.advised(finding))
    }

    /// Why workloads have no pods, for as long as they have none and nothing is about to change
    /// that.
    fn refused_pods(&self) -> impl Iterator<Item = Finding> {
        let warnings = self.traces.iter().flat_map(|(_, trace)| &trace.warnings);
        warnings
            .filter(|warning| {
                warning.reason == FAILED_CREATE && warning.finding.kind != Kind::Other
            })
            .filter(|warning| !self.may_clear(&warning.finding))
            .map(|warning| warning.finding.clone())
    }

    pub(super) fn advised(&self, mut finding: Finding) -> Finding {
        advise(&mut finding, &self.rbac);
        finding.allowed = allowance(&self.allow, &finding);
        finding
    }

    /// Each refused request of the variant's accounts.
    pub(super) fn attempts(&self) -> impl Iterator<Item = (&Refusal, &Attempt)> {
        let refusals = self.owned.iter().flat_map(|user| self.refusals.of(user));
        refusals.flat_map(|refusal| refusal.attempts.iter().map(move |attempt| (refusal, attempt)))
    }

    pub(super) fn finding_for(&self, refusal: &Refusal, attempt: &Attempt) -> Finding {
        let finding = refusal.finding_for(attempt, &self.rbac);
        Finding { allowed: allowance(&self.allow, &finding), ..finding }
    }

    fn groups(&self) -> Vec<Group<'_>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (refusal, attempt) in self.attempts().filter(|(_, attempt)| attempt.counts(&self.rbac))
        {
            let is_allowed = allowance(&self.allow, &refusal.finding).is_some();
            let key = (attempt.request.user.clone(), self.shared(refusal, attempt), is_allowed);
            groups.entry(key).or_default().push((refusal, attempt));
        }
        groups.into_iter().map(|(key, members)| Group { key, members }).collect()
    }

    fn shared(&self, refusal: &Refusal, attempt: &Attempt) -> Shared {
        let (kind, request) = (refusal.finding.kind, &attempt.request);
        let mut name = None;
        match (kind == Kind::RbacDenied).then(|| self.rbac.root_cause(request)).flatten() {
            Some(root) if root.remedy.mends_wiring() => return Shared::Wiring(root.remedy),
            Some(root) if root.cause == Cause::NameNotCovered && root.remedy != Remedy::AddRule => {
                name.clone_from(&request.name);
            }
            _ => {}
        }
        if kind == Kind::Unauthenticated {
            return Shared::Request { kind, permission: Permission::default(), scope: None, name };
        }
        // A rule for the whole cluster answers the same request in any one namespace too.
        let is_wide = refusal.attempts.iter().any(|other| {
            other.counts(&self.rbac) && self.rbac.scope_needed(&other.request).is_none()
        });
        let scope = request.namespace.clone().filter(|_| !is_wide);
        Shared::Request { kind, permission: request.permission.clone(), scope, name }
    }

    fn finding_of(&self, group: &Group) -> Finding {
        // Programs make their first requests in no fixed order, and each run must report the same.
        let rank = |(_, attempt): &&(&Refusal, &Attempt)| {
            let request = &attempt.request;
            let is_narrow = self.rbac.scope_needed(request).is_some();
            (!could_be_for_lock(&request.permission), request.permission.clone(), is_narrow)
        };
        let Some(&(refusal, attempt)) = group.members.iter().min_by_key(rank) else {
            return Finding::default();
        };
        let mut finding = self.finding_for(refusal, attempt);
        let others: BTreeSet<_> = (group.members.iter())
            .map(|(_, other)| &other.request.permission)
            .filter(|permission| **permission != attempt.request.permission)
            .map(ToString::to_string)
            .collect();
        if !others.is_empty() {
            let listed: Vec<_> = others.iter().take(3).map(String::as_str).collect();
            let more = if others.len() > listed.len() { " and more" } else { "" };
            finding.message += &format!(" (also refused: {}{more})", listed.join(", "));
        }
        finding
    }
}
