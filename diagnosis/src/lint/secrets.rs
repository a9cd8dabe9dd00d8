//! The Secrets that classes name.

use std::collections::BTreeMap;

use pvcheck_model::finding::{Finding, Kind};
use pvcheck_model::object::{Object, ObjectRef};

use super::release::Release;
use super::{found, warning};
use crate::rbac::identity;

pub(super) fn check(release: &Release) -> Vec<Finding> {
    classes(release).flat_map(|class| absent_secrets(release, class)).collect()
}

/// The variant's storage classes and snapshot classes.
pub(super) fn classes<'a>(release: &Release<'a>) -> impl Iterator<Item = &'a Object> + use<'a> {
    let is_class = |it: &&Object| ["StorageClass", "VolumeSnapshotClass"].contains(&it.kind());
    release.input.objects.iter().filter(is_class)
}

/// The Secrets that a class names, by what they are for, each with its name and its namespace.
pub(super) fn secrets(class: &Object) -> BTreeMap<&str, (&str, Option<&str>)> {
    let parameters = &class.value["parameters"];
    let named = parameters.as_object().into_iter().flatten().filter_map(|(key, name)| {
        let start = key.strip_suffix("-secret-name")?;
        let namespace = parameters[format!("{start}-secret-namespace")].as_str();
        Some((start.strip_prefix("csi.storage.k8s.io/")?, (name.as_str()?, namespace)))
    });
    named.collect()
}

/// The sidecars fill in templates such as `${pvc.namespace}` for each claim.
pub(super) fn fixed(text: &str) -> Option<String> {
    (!text.contains("${")).then(|| text.to_owned())
}

fn absent_secrets(release: &Release, class: &Object) -> Vec<Finding> {
    let (id, mut findings) = (identity(class), Vec::new());
    for (purpose, (name, namespace)) in secrets(class) {
        let Some(namespace) = namespace else {
            let key = format!("csi.storage.k8s.io/{purpose}-secret-namespace");
            let message = format!("{id} names a {purpose} Secret, but not its namespace");
            findings.push(found(Kind::MissingSecret, class, message, format!("set `{key}`")));
            continue;
        };
        let Some((name, namespace)) = fixed(name).zip(fixed(namespace)) else { continue };
        let secret = ObjectRef::new("Secret", Some(&namespace), &name);
        let message = format!("{id} names {secret}, which is not among the objects");
        let fix = "create the Secret before the first claim, or correct the name";
        let finding = warning(found(Kind::MissingSecret, class, message, fix));
        if release.find(&secret).is_none() && !findings.contains(&finding) {
            findings.push(finding);
        }
    }
    findings
}
