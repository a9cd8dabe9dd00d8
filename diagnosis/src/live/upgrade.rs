//! Keeps what the previous release did apart from what the release under test does.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::ObjectRef;

use super::Diagnosis;
use crate::finding_set::FindingSet;

#[derive(Debug, Default)]
pub(super) struct Upgrade {
    /// Whether the previous release is the one that is installed now.
    pub is_ahead: bool,
    /// When the release under test began to be installed over it.
    pub began: Option<Timestamp>,
    /// The previous release's pods by UID, until their successors are ready.
    old_pods: BTreeMap<String, ObjectRef>,
    /// What the previous release did.
    pub findings: FindingSet,
    exit_notes: Vec<String>,
}

impl Upgrade {
    /// Whether this pod is the previous release's, and runs on while the upgrade is under way.
    pub fn is_replacing(&self, uid: &str) -> bool {
        self.old_pods.contains_key(uid)
    }

    /// The same, for a log's line, which gives only its pod's name.
    pub fn is_replacing_named(&self, pod: &ObjectRef) -> bool {
        self.old_pods.values().any(|old| old == pod)
    }

    /// Notes a live pod. A StatefulSet gives a successor the name of the pod that it replaces.
    pub fn see(&mut self, pod: &Pod) {
        self.old_pods.retain(|uid, old| uid == pod.uid() || *old != pod.reference());
    }

    /// Whether evidence from `time` is older than the release under test.
    pub fn precedes(&self, time: Timestamp) -> bool {
        self.began.is_some_and(|began| time < began)
    }

    /// A pod that the upgrade left running is now the new release's.
    pub fn finish(&mut self) {
        self.old_pods.clear();
    }
}

impl Diagnosis {
    /// Says that what is about to be installed is the previous release.
    pub fn expect_upgrade(&mut self) {
        self.upgrade.is_ahead = true;
    }

    /// Sets all that has been found aside as the previous release's, and starts afresh.
    pub fn begin_upgrade(&mut self, time: Timestamp) {
        let mut findings = FindingSet::default();
        for finding in self.findings() {
            findings.add(finding);
        }
        let old_pods = self.owned_pods().map(|(pod, _)| (pod.uid().to_owned(), pod.reference()));
        self.upgrade = Upgrade {
            is_ahead: false,
            began: Some(time),
            old_pods: old_pods.collect(),
            findings,
            exit_notes: self.exit_notes(),
        };
        (self.refusals, self.reported, self.settled, self.shown, self.traces) = Default::default();
        self.exits.clear();
        self.install_finished = None;
    }

    /// A sentence for each thing that went wrong under the previous release.
    pub fn previous_release_notes(&self) -> Vec<String> {
        let Upgrade { findings, exit_notes, .. } = &self.upgrade;
        let messages = findings.iter().map(|finding| &finding.message).chain(exit_notes);
        messages
            .map(|message| format!("The previous release, which fails nothing: {message}"))
            .collect()
    }
}
