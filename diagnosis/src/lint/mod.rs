//! What is wrong with a release, told from its objects alone.
//!
//! The objects, with those of the prerequisites, are taken to be all that an empty cluster gets. A
//! finding is an error only where that settles it. Whatever also depends on the driver's own code
//! is a warning.

mod accounts;
mod apis;
mod foresight;
mod instance;
mod names;
mod node;
mod permissions;
mod release;
mod secrets;
mod sidecars;
mod sockets;
mod upgrade;

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub use accounts::intended_namespace;
use pvcheck_model::finding::{Finding, Fix, Kind, Severity};
use pvcheck_model::object::Object;
use pvcheck_model::variant::{AllowedDenial, Capability};
use release::Release;
pub use release::in_namespace;

use crate::rbac::identity;
use crate::refusal::allowance;

/// What to check. Each object has been given its namespace by [`in_namespace`].
#[derive(Clone, Copy)]
pub struct Input<'a> {
    /// The variant's objects.
    pub objects: &'a [Object],
    /// The objects that are installed before them. They are relied on, and not judged.
    pub prerequisites: &'a [Object],
    /// The objects of the release that is upgraded from.
    pub previous: &'a [Object],
    /// The minor version of Kubernetes.
    pub kubernetes: u32,
    /// Whether the cluster starts empty, so that what the objects lack is missing for certain.
    pub is_cluster_empty: bool,
    /// What config says that the provisioner can and cannot do.
    pub capabilities: &'a BTreeMap<Capability, bool>,
    /// The denials that config allows.
    pub allow: &'a [AllowedDenial],
}

/// The findings, errors first.
pub fn lint(input: Input) -> Vec<Finding> {
    let workloads = release::workloads(&input);
    let release = Release::new(input, &workloads);
    let mut findings = permissions::check(&release);
    let about_accounts = accounts::check(&release, &findings);
    findings.extend(about_accounts);
    for check in [names::check, sidecars::check, sockets::check, node::check, apis::check] {
        findings.extend(check(&release));
    }
    findings.extend(secrets::check(&release));
    findings.extend(upgrade::check(&input));
    for finding in &mut findings {
        finding.allowed = allowance(input.allow, finding);
        if finding.allowed.is_some() {
            finding.severity = Severity::Warning;
        }
    }
    findings.sort_by_key(|finding| Reverse(finding.severity));
    findings
}

/// An error about `object`.
fn found(kind: Kind, object: &Object, message: String, fix: impl Into<String>) -> Finding {
    Finding {
        kind,
        message,
        object: Some(identity(object)),
        source: Some(object.source.clone()).filter(|source| !source.file.is_empty()),
        fix: Some(Fix { summary: fix.into(), snippet: None }),
        ..Finding::default()
    }
}

/// The same finding, as a warning unless it `is_certain`.
fn certain_if(is_certain: bool, finding: Finding) -> Finding {
    if is_certain { finding } else { warning(finding) }
}

fn warning(finding: Finding) -> Finding {
    Finding { severity: Severity::Warning, ..finding }
}
