//! Each known program's account, against the requests that the program will make.

use pvcheck_model::finding::{Cause, Excerpt, Finding, Kind};
use pvcheck_model::object::ObjectRef;

use super::foresight::{Foreseen, requests};
use super::instance::Instance;
use super::release::Release;
use super::{certain_if, found, warning};
use crate::programs::Program;
use crate::rbac::{identity, is_built_in, set_request};

/// Parts of the names of the roles that Kubernetes and OpenShift ship for other ends than storage.
const UNRELATED_ROLES: [&str; 3] = ["auth-delegator", "authentication-reader", ":scc:"];

pub(super) fn check(release: &Release) -> Vec<Finding> {
    let mut findings = Vec::new();
    // One broken binding refuses every request, and is one finding.
    let mut miswired = Vec::new();
    let foreseen = requests(release);
    for foreseen in foreseen.iter().filter(|it| release.refuses(&it.request)) {
        if let Some(root) = release.rbac.root_cause(&foreseen.request) {
            let user = &foreseen.request.user;
            let is_unbound = release.rbac.bindings_naming(user).next().is_none();
            let is_wiring =
                is_unbound || root.remedy.mends_wiring() || root.cause == Cause::MissingRole;
            let key = (user.clone(), root.object.filter(|_| !is_unbound));
            if is_wiring && miswired.contains(&key) {
                continue;
            }
            miswired.extend(is_wiring.then_some(key));
        }
        findings.push(denial(release, foreseen));
    }
    let own = || release.instances.iter().filter(|instance| instance.workload.is_own);
    findings.extend(own().filter_map(unknown_version));
    if own().next().is_none() {
        let message = "no program here is one that pvcheck knows, so no role was checked";
        findings.push(warning(Finding { message: message.to_owned(), ..Finding::default() }));
    }
    findings
}

fn denial(release: &Release, foreseen: &Foreseen) -> Finding {
    let Foreseen { request, doubt, by, class } = foreseen;
    let object = Some(by.workload.id.clone());
    let mut finding = Finding { kind: Kind::RbacDenied, object, ..Finding::default() };
    set_request(&mut finding, request);
    release.rbac.explain(&mut finding);
    finding.message.extend(doubt.map(|doubt| format!("; {by} asks for that only {doubt}")));
    let makes = if doubt.is_none() { "makes" } else { "may make" };
    let mut text = format!("{by} in {} {makes} this request", by.workload.id);
    text.extend(class.map(|class| format!(", for {}", identity(class))));
    finding.evidence = vec![Excerpt { origin: "pvcheck's catalogue".to_owned(), time: None, text }];

    let is_unread = |role: &ObjectRef| {
        release.find(role).is_none()
            && (is_built_in(role) || !release.input.is_cluster_empty)
            && !UNRELATED_ROLES.iter().any(|part| role.name.contains(part))
    };
    let mut bindings = release.rbac.bindings_naming(&request.user).peekable();
    let is_bound_elsewhere = !release.input.is_cluster_empty && bindings.peek().is_none();
    let has_unread_role = is_bound_elsewhere || bindings.any(|binding| is_unread(&binding.role));
    certain_if(doubt.is_none() && !has_unread_role, finding)
}

fn unknown_version(instance: &Instance) -> Option<Finding> {
    if instance.program == Program::Provisioner || instance.known_version().is_some() {
        return None;
    }
    let (program, id) = (instance.to_string(), &instance.workload.id);
    let message = match instance.version {
        Some(_) => format!("{program} in {id} is a version that is unknown to pvcheck"),
        None => format!("the version of {program} in {id} is unknown, as its tag gives none"),
    };
    let fix = "run the chart, to see what else this version asks for";
    Some(warning(found(Kind::Other, instance.workload.object, message, fix)))
}
