//! Creates objects as `kubectl apply` does, in an order in which each finds what it needs.

use std::collections::{BTreeSet, HashMap};

use pvcheck_kube::{ApiError, Client, Resource};
use pvcheck_model::error::Result;
use pvcheck_model::object::Object;
use serde::Deserialize;
use serde_json::Value;

/// When an object is applied. Among objects of one rank, the written order is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ApplyOrder {
    Namespace,
    Definition,
    /// Accounts, roles, config, classes and custom resources.
    Setting,
    Workload,
    /// The API server holds the first object of a new kind back for 2 s, in which pods can start.
    SnapshotClass,
    /// Last, since it would refuse everything until its own server runs.
    Webhook,
}

impl ApplyOrder {
    pub fn of(object: &Object) -> Self {
        match object.kind() {
            "Namespace" => Self::Namespace,
            "CustomResourceDefinition" => Self::Definition,
            "VolumeSnapshotClass" => Self::SnapshotClass,
            "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" | "APIService" => {
                Self::Webhook
            }
            _ if object.is_workload() => Self::Workload,
            _ => Self::Setting,
        }
    }
}

/// The parts of a CustomResourceDefinition that say where its kind is served.
#[derive(Deserialize)]
struct Definition {
    spec: DefinitionSpec,
}

#[derive(Deserialize)]
struct DefinitionSpec {
    group: String,
    scope: String,
    names: Names,
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Names {
    kind: String,
    plural: String,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    served: bool,
}

/// Where each kind lives on the API server, by API version.
#[derive(Default)]
pub struct Kinds(HashMap<String, Vec<Resource>>);

impl Kinds {
    /// Looks up the kinds of `objects`, counting those that they define themselves.
    pub async fn of(client: &Client, objects: &[Object]) -> Result<Self, ApiError> {
        let mut kinds = Self::default();
        for version in BTreeSet::from_iter(objects.iter().map(Object::api_version)) {
            kinds.0.insert(version.to_owned(), client.discover(version).await?);
        }
        let definitions = objects.iter().filter(|it| ApplyOrder::of(it) == ApplyOrder::Definition);
        definitions.for_each(|definition| kinds.define(definition));
        Ok(kinds)
    }

    fn define(&mut self, definition: &Object) {
        let Some(Definition { spec }) = definition.parse() else { return };
        let DefinitionSpec { group, scope, names: Names { kind, plural }, versions } = spec;
        for version in versions.iter().filter(|version| version.served) {
            let resource =
                Resource::new(&group, &version.name, &kind, &plural, scope == "Namespaced");
            self.0.entry(resource.api.api_version.clone()).or_default().push(resource);
        }
    }

    pub fn resource(&self, object: &Object) -> Result<&Resource, ApiError> {
        let (version, kind) = (object.api_version(), object.kind());
        self.0.get(version).into_iter().flatten().rfind(|it| it.api.kind == kind).ok_or_else(|| {
            ApiError {
                action: format!("look up {kind}"),
                cause: format!("no matches for kind \"{kind}\" in version \"{version}\""),
                code: Some(404),
            }
        })
    }

    /// Gives `object` the namespace that it will have in the cluster.
    pub fn place(&self, object: &mut Object, default: &str) {
        let namespace = object.namespace().unwrap_or(default).to_owned();
        let is_namespaced = self.resource(object).map(|resource| resource.namespaced);
        match (is_namespaced, object.value["metadata"].as_object_mut()) {
            (Ok(true), Some(metadata)) => metadata.insert("namespace".to_owned(), namespace.into()),
            (Ok(false), Some(metadata)) => metadata.shift_remove("namespace"),
            _ => None,
        };
    }

    /// Creates `object`, or changes the one that is there. `previous` is how the release before had
    /// it.
    ///
    /// Server-side apply would fail manifests that kubectl takes: it refuses a repeated variable or
    /// port, which many charts render, and an object that has only `generateName`.
    pub async fn apply(
        &self,
        client: &Client,
        object: &Object,
        previous: Option<&Object>,
    ) -> Result<(), ApiError> {
        let (client, resource, at) = (client.strict(), self.resource(object)?, object.reference());
        match client.create(resource, &at, object.value.clone()).await {
            Err(error) if error.is(409) => {
                let patch =
                    merge_patch(previous.map_or(&Value::Null, |it| &it.value), &object.value);
                client.patch_untyped(resource, &at, patch).await.map(drop)
            }
            created => created.map(drop),
        }
    }
}

/// What only the previous release had: the objects to remove before the upgrade, and those to
/// remove after it.
///
/// A leftover role could hide a missing rule, so all go first unless an account is among them. The
/// old pods run as that account until their successors are ready.
pub fn dropped(previous: &[Object], next: &[Object]) -> (Vec<Object>, Vec<Object>) {
    let holds_data = |object: &Object| {
        ApplyOrder::of(object) < ApplyOrder::Setting
            || object.kind().starts_with("PersistentVolume")
            || object.kind().ends_with("Class")
    };
    let stays = |old: &Object| next.iter().any(|new| new.reference() == old.reference());
    let dropped = previous.iter().filter(|old| !holds_data(old) && !stays(old));
    let loses_account = dropped.clone().any(|old| old.kind() == "ServiceAccount");
    dropped.cloned().partition(|old| !loses_account || ApplyOrder::of(old) != ApplyOrder::Setting)
}

/// A merge patch that sets all of `new`, and removes what only `old` had.
fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Some(old), Some(new)) = (old.as_object(), new.as_object()) else { return new.clone() };
    let removed =
        old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let set = new.iter().map(|(key, value)| {
        (key.clone(), merge_patch(old.get(key).unwrap_or(&Value::Null), value))
    });
    Value::Object(removed.chain(set).collect())
}

#[cfg(test)]
mod tests {
    use pvcheck_model::yaml::parse_objects;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_upgrade_removes_what_the_new_release_dropped() {
        let old = json!({"data": {"kept": "1", "dropped": "2"}, "rules": [1, 2]});
        let new = json!({"data": {"kept": "3"}, "rules": [2]});
        assert_eq!(
            merge_patch(&old, &new),
            json!({"data": {"kept": "3", "dropped": null}, "rules": [2]})
        );
    }

    #[test]
    fn an_account_and_its_roles_outlast_the_old_pods() {
        let old = |kinds: &[&str]| -> Vec<Object> {
            let object =
                |kind| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "old"}});
            kinds
                .iter()
                .map(|kind| Object::new(object(kind), Default::default()).unwrap())
                .collect()
        };
        let all = old(&["Pod", "Role", "StorageClass", "ServiceAccount"]);
        assert_eq!(dropped(&all, &[]), (old(&["Pod"]), old(&["Role", "ServiceAccount"])));
        assert_eq!(dropped(&all, &old(&["ServiceAccount"])), (old(&["Pod", "Role"]), vec![]));
    }

    #[test]
    fn a_definition_places_its_own_resources() {
        let text = "---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: \
    pools.a.test},
 spec: {group: a.test, scope: Cluster, names: {kind: Pool, plural: pools}, versions: [{name: v1, \
    served: true}, {name: v0, served: false}]}}
---
{apiVersion: a.test/v1, kind: Pool, metadata: {name: p, namespace: stray}}
---
{apiVersion: a.test/v0, kind: Pool, metadata: {name: p}}";
        let mut objects = parse_objects(text, "f").unwrap();
        let mut kinds = Kinds::default();
        kinds.define(&objects[0]);
        kinds.place(&mut objects[1], "default");
        assert_eq!(objects[1].namespace(), None);
        assert_eq!(
            *kinds.resource(&objects[1]).unwrap(),
            Resource::new("a.test", "v1", "Pool", "pools", false)
        );
        assert_eq!(
            kinds.resource(&objects[2]).unwrap_err().cause,
            r#"no matches for kind "Pool" in version "a.test/v0""#
        );
    }
}
