//! Stands in for the Secrets that a chart names and leaves to its user.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{KeyToPath, PodSpec};
use pvcheck_install::Rendered;
use pvcheck_model::error::{Error, Result};
use pvcheck_model::input::Source;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::{Object, ObjectRef};
use serde_json::json;

use super::classes;
use crate::sidecars::linux_pod;

const SECRET: &str = "Secret";
const CONFIG_MAP: &str = "ConfigMap";
/// Kubernetes puts this ConfigMap into every namespace.
const ROOT_CERTIFICATE: &str = "kube-root-ca.crt";
/// Short enough that the redactor does not take it for a secret.
const PLACEHOLDER: &str = "none";
/// How many edits apart two names may be, and still be taken for one.
const MOST_TYPOS: usize = 2;

/// A Secret or ConfigMap without which a pod cannot start or a class cannot work.
struct Need {
    /// Where it is first named.
    source: Source,
    keys: BTreeSet<String>,
}

/// Adds the placeholders, and returns their names.
pub fn stand_in(
    objects: &mut Vec<Object>,
    prerequisites: &[Rendered],
    namespace: &str,
) -> Result<Vec<String>> {
    let placed = |objects: &[Object], namespace: &str| -> Vec<_> {
        let at =
            |it: &Object| ObjectRef::new(it.kind(), it.namespace().or(Some(namespace)), it.name());
        objects.iter().map(at).collect()
    };
    let mut shipped = placed(objects, namespace);
    shipped.extend(prerequisites.iter().flat_map(|it| placed(&it.objects, &it.namespace)));
    let needs = needs(objects, namespace);
    let unused = || shipped.iter().filter(|it| !needs.contains_key(it));
    let has_job = objects.iter().any(|object| object.kind() == "Job");
    let mut names = Vec::new();
    for (at, Need { source, keys }) in needs.iter().filter(|(at, _)| !shipped.contains(at)) {
        // A placeholder would hide that the chart puts its own elsewhere, or misspells the name.
        let mut alike = unused().filter(|it| it.kind == at.kind).map(|it| it.name.as_str());
        if alike.any(|name| strsim::damerau_levenshtein(name, &at.name) <= MOST_TYPOS) {
            continue;
        }
        if at.kind == SECRET {
            let data = BTreeMap::from_iter(keys.iter().map(|key| (key, PLACEHOLDER)));
            let metadata = json!({"name": at.name, "namespace": at.namespace});
            let value = json!({
                "apiVersion": "v1",
                "kind": SECRET,
                "metadata": metadata,
                "stringData": data,
            });
            // With a source in the chart, Helm installs it before the pods that need it.
            objects.push(Object { value, source: source.clone() });
            names.push(format!("{}/{}", at.namespace.text(), at.name));
        } else if at.name != ROOT_CERTIFICATE && !has_job {
            return Err(Error::Usage(format!(
                "{source}: a pod needs {at}, which the variant does not ship; if it is the user's \
                 to create, add it under `manifests` in a variant file"
            )));
        }
    }
    Ok(names)
}

fn needs(objects: &[Object], namespace: &str) -> BTreeMap<ObjectRef, Need> {
    let mut needs = BTreeMap::new();
    for object in objects {
        let mut add = |kind: &str, namespace: &str, name: &str, keys: Vec<String>| {
            let need = Need { source: object.source.clone(), keys: BTreeSet::new() };
            let at = ObjectRef::new(kind, Some(namespace), name);
            needs.entry(at).or_insert(need).keys.extend(keys);
        };
        if classes::KINDS.contains(&object.kind()) {
            for keys in classes::secret_keys(object) {
                let values = keys.map(|key| object.value["parameters"][key].as_str());
                if let [Some(name), Some(namespace)] = values
                    && !name.is_empty()
                    && !namespace.is_empty()
                {
                    add(SECRET, namespace, name, Vec::new());
                }
            }
        }
        let namespace = object.namespace().unwrap_or(namespace);
        if let Some(pod) = linux_pod(object) {
            each_reference(&pod, |kind, name, is_optional, keys| {
                if is_optional != Some(true) && !name.is_empty() {
                    add(kind, namespace, name, keys);
                }
            });
        }
    }
    needs
}

/// Gives `visit` the kind and name of each, whether it is optional, and the keys that are read.
fn each_reference(pod: &PodSpec, mut visit: impl FnMut(&str, &str, Option<bool>, Vec<String>)) {
    let keys =
        |items: &Option<Vec<KeyToPath>>| items.items().iter().map(|it| it.key.clone()).collect();
    for container in pod.all_containers() {
        for from in container.env.items().iter().filter_map(|it| it.value_from.as_ref()) {
            if let Some(it) = &from.secret_key_ref {
                visit(SECRET, &it.name, it.optional, vec![it.key.clone()]);
            }
            if let Some(it) = &from.config_map_key_ref {
                visit(CONFIG_MAP, &it.name, it.optional, Vec::new());
            }
        }
        for from in container.env_from.items() {
            if let Some(it) = &from.secret_ref {
                visit(SECRET, &it.name, it.optional, Vec::new());
            }
            if let Some(it) = &from.config_map_ref {
                visit(CONFIG_MAP, &it.name, it.optional, Vec::new());
            }
        }
    }
    let is_mounted = |name: &String| {
        pod.all_containers().flat_map(|it| it.volume_mounts.items()).any(|it| it.name == *name)
    };
    for volume in pod.volumes.items().iter().filter(|volume| is_mounted(&volume.name)) {
        if let Some(it) = &volume.secret {
            visit(SECRET, it.secret_name.text(), it.optional, keys(&it.items));
        }
        if let Some(it) = &volume.config_map {
            visit(CONFIG_MAP, &it.name, it.optional, Vec::new());
        }
        let projected = volume.projected.iter().flat_map(|it| it.sources.items());
        for it in projected.filter_map(|source| source.secret.as_ref()) {
            visit(SECRET, &it.name, it.optional, keys(&it.items));
        }
    }
}
