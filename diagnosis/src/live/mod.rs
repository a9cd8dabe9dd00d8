//! The diagnosis of a running cell: evidence goes in, and findings come out.

mod blocking;
mod callers;
mod exits;
mod findings;
mod intake;
mod lasting;
pub(crate) mod objects;
mod permissions;
mod pods;
mod refusals;
mod silent;
mod suspects;
mod table;
mod traces;
mod upgrade;
mod waits;
mod wiring;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use pvcheck_model::evidence::AuditRecord;
use pvcheck_model::image::ImageRef;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::k8s::{AnyObject, Inventory};
use pvcheck_model::object::{Account, Object, ObjectRef};
use pvcheck_model::variant::AllowedDenial;

pub use self::blocking::Blocker;
use crate::finding_set::FindingSet;
use crate::rbac::{Rbac, account_of, identity, placed};

/// How many objects of one kind are kept. The variant's pods and all claims have twice the room.
const OBJECTS_PER_KIND: usize = 5000;

/// Joins audit records, logs, events and objects into one finding for each cause.
///
/// It does no I/O, has no clock, and takes bounded memory however much it is fed.
#[derive(Debug, Default)]
pub struct Diagnosis {
    allow: Vec<AllowedDenial>,
    rbac: Rbac,
    objects: Inventory,
    /// The user names of the variant's accounts.
    owned: BTreeSet<String>,
    /// The variant's Helm hooks.
    hooks: BTreeSet<ObjectRef>,
    /// When a Secret of each name was last made or changed.
    secrets: BTreeMap<String, Timestamp>,
    /// Whether the variant has an object from which somebody else's controller makes a Secret.
    issues_secrets: bool,
    callers: callers::Callers,
    refusals: refusals::Refusals,
    /// The latest 401s from addresses that no pod was known to have.
    unplaced: VecDeque<AuditRecord>,
    traces: traces::Traces,
    exits: exits::Exits,
    upgrade: upgrade::Upgrade,
    /// The time in which the variant was being uninstalled, of which nothing counts.
    uninstall: Option<Range<Timestamp>>,
    /// The claims that a scenario means to be refused.
    expected_refusals: BTreeSet<ObjectRef>,
    /// The images that nothing can supply.
    unavailable: BTreeSet<ImageRef>,
    /// The provisioner names that something has been seen to serve.
    served: BTreeSet<String>,
    /// Refusals that only a log or an event shows, such as a cloud's.
    reported: FindingSet,
    /// Every other finding that stands whatever happens next.
    settled: FindingSet,
    shown: findings::Shown,
    /// Whether a finding may have appeared since [`Self::take_new`] last looked.
    changed: bool,
    /// Whether there is an audit log that holds every request.
    has_audit_log: bool,
    is_audit_log_partial: bool,
    install_finished: Option<Timestamp>,
    /// The latest time in any evidence, which stands in where a piece has none.
    latest: Timestamp,
}

impl Diagnosis {
    /// Starts with no evidence. Denials that match `allow` are reported, but marked as allowed.
    pub fn new(allow: Vec<AllowedDenial>) -> Self {
        Self { allow, ..Self::default() }
    }

    /// Takes the variant's objects before they are applied, and owns the accounts that they define
    /// or run as. A second call, for an upgrade, replaces the objects of the same name.
    pub fn installed(&mut self, objects: &[Object]) {
        for object in objects {
            self.rbac.install(object);
            placed(object).typed().into_iter().for_each(|object| self.keep(object, true));
            self.owned.extend(account_of(object).map(|account| account.to_string()));
            let kind = object.kind();
            self.issues_secrets |=
                kind == "Certificate" || kind.contains("Secret") && kind != "Secret";
            self.hooks.extend(object.is_hook().then(|| identity(object)));
        }
        self.install_finished = None;
        self.changed = true;
    }

    /// Ends the time in which a refusal is forgiven if the same request then gets past.
    pub fn install_finished(&mut self, time: Timestamp) {
        self.install_finished = Some(time);
        self.upgrade.finish();
        self.changed = true;
    }

    /// Passes over the evidence from `time` on. An uninstall takes a pod's roles before it ends.
    pub fn begin_uninstall(&mut self, time: Timestamp) {
        self.uninstall = Some(time..Timestamp::MAX);
    }

    /// Counts the evidence from `time` on again.
    pub fn end_uninstall(&mut self, time: Timestamp) {
        self.uninstall.iter_mut().for_each(|uninstall| uninstall.end = time);
    }

    fn is_uninstalling(&self, time: Timestamp) -> bool {
        self.uninstall.as_ref().is_some_and(|uninstall| uninstall.contains(&time))
    }

    /// Counts this user's requests as the variant's, including those that have already been fed.
    pub fn own(&mut self, user: &str) {
        self.changed |= self.owned.insert(user.to_owned());
    }

    /// Says that the audit log lacks some requests, so that logs and events count as without one.
    pub fn audit_log_is_partial(&mut self) {
        self.is_audit_log_partial = true;
        self.has_audit_log = false;
    }

    /// Marks a claim as meant to be refused, so that what is said of it is no finding.
    pub fn expect_refusal(&mut self, object: &ObjectRef) {
        self.expected_refusals.insert(object.clone());
    }

    /// Makes a failed pull of this image final, whatever the kubelet says of it.
    pub fn image_unavailable(&mut self, image: ImageRef) {
        self.unavailable.insert(image);
    }

    /// Drops an object that has been deleted.
    pub fn forget(&mut self, id: &ObjectRef) {
        self.settle_crash_loops(id);
        self.rbac.forget(id);
        self.objects.remove(id);
    }

    fn keep(&mut self, object: AnyObject, has_priority: bool) {
        let room = OBJECTS_PER_KIND * if has_priority { 2 } else { 1 };
        if self.objects.of_kind(object.kind()).len() < room
            || self.objects.any(&object.reference()).is_some()
        {
            self.objects.insert(object);
        }
    }

    /// The user name of `account`, if it is one of the variant's.
    fn owned_user(&self, account: Option<Account>) -> Option<String> {
        account.map(|account| account.to_string()).filter(|user| self.owned.contains(user))
    }

    /// The variant's pods, each with the user that it runs as.
    fn owned_pods(&self) -> impl Iterator<Item = (&Pod, String)> {
        self.objects.all::<Pod>().filter_map(|pod| Some((pod, self.owned_user(pod.account())?)))
    }

    fn time(&mut self, time: Option<Timestamp>) -> Timestamp {
        let time = time.unwrap_or(self.latest);
        self.latest = self.latest.max(time);
        time
    }
}
