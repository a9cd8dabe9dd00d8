//! Takes out of the classes what only the user's own site could satisfy: its zones, and Secrets
//! that are named after each claim.

use pvcheck_model::object::Object;
use serde_json::Value;

pub const KINDS: [&str; 2] = ["StorageClass", "VolumeSnapshotClass"];

/// The parameters that name each Secret of a class, and its namespace.
pub fn secret_keys(class: &Object) -> Vec<[String; 2]> {
    let keys = class.value["parameters"].as_object().into_iter().flat_map(|all| all.keys());
    let names =
        keys.filter(|it| it.starts_with("csi.storage.k8s.io/") && it.ends_with("secret-name"));
    names.map(|name| [name.clone(), format!("{name}space")]).collect()
}

/// Returns what it took out.
pub fn trim(objects: &mut [Object]) -> Vec<String> {
    let mut removed = Vec::new();
    for class in objects.iter_mut().filter(|object| KINDS.contains(&object.kind())) {
        let title = class.reference();
        for keys in secret_keys(class) {
            let Some(Value::Object(parameters)) = class.value.get_mut("parameters") else { break };
            let values = || keys.iter().filter_map(|key| parameters.get(key)?.as_str());
            if values().count() == keys.len() && values().any(|value| value.contains("${")) {
                parameters.retain(|key, _| !keys.contains(key));
                removed.push(format!("{} of {title}", keys[0]));
            }
        }
        let zones = class.value.as_object_mut().and_then(|it| it.shift_remove("allowedTopologies"));
        if zones.is_some_and(|zones| zones.get(0).is_some()) {
            removed.push(format!("allowedTopologies of {title}"));
        }
    }
    removed
}
