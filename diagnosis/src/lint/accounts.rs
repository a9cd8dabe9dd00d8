//! Whether accounts, bindings and roles meet, whichever program runs as them.

use std::collections::BTreeMap;

use pvcheck_model::finding::{Cause, Finding, Kind, Scope};
use pvcheck_model::object::{Account, Object};

use super::release::{Release, Workload};
use super::{certain_if, found};
use crate::rbac::{Binding, Subject, account_of, is_built_in};

/// The namespace that manifests were written for, where accounts or workloads name none and their
/// bindings do.
pub fn intended_namespace(objects: &[Object]) -> Option<String> {
    let is_unplaced = |name: &str| {
        let mut unplaced = objects.iter().filter(|object| object.namespace().is_none());
        unplaced.any(|it| account_of(it).is_some_and(|account| account.name == name))
    };
    let mut votes = BTreeMap::<&str, usize>::new();
    for subject in objects.iter().filter_map(|it| it.value["subjects"].as_array()).flatten() {
        if let Some((name, namespace)) = subject["name"].as_str().zip(subject["namespace"].as_str())
            && is_unplaced(name)
        {
            *votes.entry(namespace).or_default() += 1;
        }
    }
    let is_used = |namespace| objects.iter().any(|object| object.namespace() == Some(namespace));
    let likeliest = votes.into_iter().max_by_key(|(name, votes)| (*votes, is_used(name)));
    likeliest.map(|(namespace, _)| namespace.to_owned())
}

/// A binding that one of the `denials` blames already is not named again.
pub(super) fn check(release: &Release, denials: &[Finding]) -> Vec<Finding> {
    let own = release.pods.iter().map(|pod| pod.workload).filter(|workload| workload.is_own);
    let mut findings: Vec<_> = own.filter_map(|it| missing_account(release, it)).collect();
    for binding in release.rbac.own_bindings() {
        let Some(object) = release.find(&binding.id) else { continue };
        let is_blamed = denials.iter().any(|denial| denial.object.as_ref() == Some(&binding.id));
        if !is_blamed && release.input.objects.contains(object) {
            findings.extend(missing_role(release, binding, object));
            findings.extend(stray_subject(release, binding, object));
        }
    }
    findings
}

fn missing_account(release: &Release, workload: &Workload) -> Option<Finding> {
    let Workload { id, account, object, .. } = workload;
    let Account { namespace, name } = account;
    if release.rbac.has_account(account) {
        return None;
    }
    let message = format!("{id} runs as the account {namespace}/{name}, which does not exist");
    let fix = format!("create service account {name}, or correct `serviceAccountName`");
    let finding = Finding {
        name: Some(name.clone()),
        namespace: Some(Scope::Namespace(namespace.clone())),
        ..found(Kind::MissingServiceAccount, object, message, fix)
    };
    let is_made = release.unknown_pod_may("create serviceaccounts");
    Some(certain_if(release.input.is_cluster_empty && !is_made, finding))
}

fn accounts_in_use<'a>(release: &'a Release) -> impl Iterator<Item = &'a Account> {
    release.pods.iter().map(|pod| &pod.workload.account)
}

/// Whether a binding gives the account a role that exists.
fn has_a_role(release: &Release, account: &Account) -> bool {
    let exists = |it: &Binding| is_built_in(&it.role) || release.find(&it.role).is_some();
    release.rbac.bindings_naming(&account.to_string()).any(exists)
}

fn missing_role(release: &Release, binding: &Binding, object: &Object) -> Option<Finding> {
    let Binding { id, role, .. } = binding;
    if is_built_in(role) || release.find(role).is_some() {
        return None;
    }
    let message = format!("{id} refers to {role}, which does not exist");
    let fix = format!("create {role}, or correct `roleRef`");
    let finding = found(Kind::RbacDenied, object, message, fix);
    // A spare binding harms nobody, but an account that is left with nothing was meant to have
    // more.
    let is_left_bare = accounts_in_use(release)
        .any(|account| binding.names(&account.to_string()) && !has_a_role(release, account));
    let is_certain = is_left_bare && release.input.is_cluster_empty;
    Some(certain_if(is_certain, Finding { cause: Some(Cause::MissingRole), ..finding }))
}

fn stray_subject(release: &Release, binding: &Binding, object: &Object) -> Option<Finding> {
    let is_real = |it: &Account| {
        accounts_in_use(release).any(|used| used == it)
            || release.rbac.has_account(it) && !it.namespace.is_empty()
    };
    let accounts = binding.subjects.iter().filter_map(|subject| match subject {
        Subject::Account(account) => Some(account),
        Subject::User(_) | Subject::Group(_) => None,
    });
    let Account { namespace, name } = accounts.into_iter().find(|account| !is_real(account))?;
    let namesake = accounts_in_use(release).find(|used| used.name == *name);
    let id = &binding.id;
    let message = match namespace.is_empty() {
        true => format!("{id} names the account {name} with no namespace"),
        false => format!("{id} names the account {namespace}/{name}, which does not exist"),
    };
    let fix = match namesake {
        Some(meant) => format!("name the account {}/{name} in {id}", meant.namespace),
        None => "correct the subject, or remove it".to_owned(),
    };
    let cause = Some(Cause::WrongBindingSubject);
    let finding = Finding { cause, ..found(Kind::RbacDenied, object, message, fix) };
    let is_left_bare = namesake.is_some_and(|meant| !has_a_role(release, meant));
    // The API server refuses a subject with no namespace in a ClusterRoleBinding.
    Some(certain_if(namespace.is_empty() || is_left_bare, finding))
}
