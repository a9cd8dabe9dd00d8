//! Applies a variant's patches.

use std::fmt::Display;

use pvcheck_model::error::{Error, Result};
use pvcheck_model::input::suggest;
use pvcheck_model::merge::merge;
use pvcheck_model::object::Object;
use pvcheck_model::variant::{Patch, PatchTarget};
use serde_json::Value;
use wildmatch::WildMatch;

use super::revoke::Revocation;

fn wrong(patch: &Patch, cause: impl Display) -> Error {
    Error::Usage(match patch.source.file.is_empty() {
        true => cause.to_string(),
        false => format!("{}: {cause}", patch.source),
    })
}

/// A patch whose parts are known to be well formed.
struct Parsed {
    operations: json_patch::Patch,
    revocations: Vec<Revocation>,
}

pub(super) fn check(patch: &Patch) -> Result<()> {
    parse(patch).map(drop)
}

fn parse(patch: &Patch) -> Result<Parsed> {
    let changes = patch.merge.is_some() || !patch.json.is_empty() || !patch.revoke.is_empty();
    if changes == patch.delete {
        return Err(wrong(patch, "a patch needs either `delete`, or `merge`, `json` or `revoke`"));
    }
    if patch.merge.as_ref().is_some_and(|fields| !fields.is_object()) {
        return Err(wrong(patch, "`merge` must be a mapping"));
    }
    let operations = serde_json::from_value(Value::Array(patch.json.clone()))
        .map_err(|error| wrong(patch, format_args!("`json` is not a JSON Patch: {error}")))?;
    let revocations = patch.revoke.iter().map(|text| text.parse().map_err(|e| wrong(patch, e)));
    Ok(Parsed { operations, revocations: revocations.collect::<Result<_>>()? })
}

/// Applies each patch in turn. `namespace` is that of the objects that name none.
pub fn apply_patches(objects: &mut Vec<Object>, patches: &[Patch], namespace: &str) -> Result<()> {
    for patch in patches {
        let Parsed { operations, revocations } = parse(patch)?;
        let matches = |object: &Object| selects(&patch.target, object, namespace);
        if !objects.iter().any(matches) {
            let hint = hint(&patch.target, objects);
            return Err(wrong(patch, format_args!("this patch matches no object{hint}")));
        }
        if patch.delete {
            objects.retain(|object| !matches(object));
        }
        let mut targets: Vec<_> = objects.iter_mut().filter(|object| matches(object)).collect();
        for object in &mut targets {
            let name = object.reference();
            let failed = |cause: &dyn Display| wrong(patch, format_args!("{name}: {cause}"));
            if let Some(fields) = &patch.merge {
                merge(&mut object.value, fields);
            }
            json_patch::patch(&mut object.value, &operations).map_err(|error| failed(&error))?;
            **object = Object::new(object.value.take(), object.source.clone())
                .map_err(|error| failed(&error.cause))?;
        }
        for (revocation, text) in revocations.iter().zip(&patch.revoke) {
            let failed =
                |cause: &str| wrong(patch, format_args!("cannot revoke `{text}`: {cause}"));
            let mut was_granted = false;
            for object in &mut targets {
                was_granted |= revocation.apply(object).map_err(|cause| failed(&cause))?;
            }
            if !was_granted {
                return Err(failed("no role that the patch matches grants it"));
            }
        }
    }
    Ok(())
}

fn selects(target: &PatchTarget, object: &Object, namespace: &str) -> bool {
    target.kind.as_ref().is_none_or(|kind| kind == object.kind())
        && target.name.as_ref().is_none_or(|name| WildMatch::new(name).matches(object.name()))
        && (target.namespace.as_ref()).is_none_or(|n| n == object.namespace().unwrap_or(namespace))
}

fn hint(target: &PatchTarget, objects: &[Object]) -> String {
    let of_kind = |object: &&Object| target.kind.as_ref().is_none_or(|kind| kind == object.kind());
    let names: Vec<_> = objects.iter().filter(of_kind).map(Object::name).collect();
    match (&target.kind, &target.name) {
        (Some(kind), _) if names.is_empty() => suggest(kind, objects.iter().map(Object::kind)),
        (_, Some(name)) if !names.iter().any(|known| WildMatch::new(name).matches(known)) => {
            suggest(name, names)
        }
        _ => " in that namespace".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use pvcheck_model::yaml;
    use serde_json::json;

    use super::*;

    fn patched(patches: &str) -> Result<Vec<Object>> {
        let text = "{apiVersion: v1, kind: ConfigMap, metadata: {name: one}, data: {a: b}}\n---\n\
            {apiVersion: v1, kind: ConfigMap, metadata: {name: two, namespace: far}}\n---\n\
            {apiVersion: v1, kind: Secret, metadata: {name: one}}";
        let mut objects = yaml::parse_objects(text, "f").unwrap();
        let patches: Vec<Patch> = yaml::parse(patches, "p").unwrap();
        apply_patches(&mut objects, &patches, "home").map(|()| objects)
    }

    #[test]
    fn patches_apply_in_order_to_what_they_match() {
        let objects = patched(
            "- {target: {kind: Secret}, delete: true}\n\
             - {target: {name: '*'}, merge: {data: {c: d}}}\n\
             - {target: {namespace: home}, json: [{op: move, from: /data/c, path: /data/e}]}",
        );
        let data: Vec<_> =
            objects.unwrap().iter().map(|object| object.value["data"].clone()).collect();
        assert_eq!(data, [json!({"a": "b", "e": "d"}), json!({"c": "d"})]);
    }

    #[test]
    fn a_patch_that_cannot_apply_says_why() {
        for (patch, cause) in [
            ("{target: {kind: Configmap}, delete: true}", "did you mean `ConfigMap`?"),
            ("{target: {name: one, namespace: far}, delete: true}", "in that namespace"),
            ("{target: {name: one}}", "needs either"),
            ("{merge: {kind: null}}", "`kind` is missing"),
            ("{json: [{op: remove, path: /spec}]}", "ConfigMap one: operation"),
            ("{json: [{op: erase}]}", "not a JSON Patch"),
            ("{revoke: [get pods]}", "no role"),
        ] {
            let error = patched(&format!("- {patch}")).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
