//! Finds the classes and claims among a report's prose.

use std::sync::LazyLock;

use pvcheck_model::input::{InputError, Source};
use pvcheck_model::object::Object;
use pvcheck_model::yaml;
use regex::bytes::Regex;
use serde_json::Value;

use super::flat;
use crate::text::paste::ascii_regex;

const KINDS: [&str; 3] = ["StorageClass", "VolumeSnapshotClass", "PersistentVolumeClaim"];

static KEY: LazyLock<Regex> = LazyLock::new(|| ascii_regex(r"^[a-z][\w./-]*:(?:\s|$)"));
static CAPITAL_KEY: LazyLock<Regex> = LazyLock::new(|| ascii_regex(r"^[A-Z][\w./-]*:\s+\S+$"));

fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t']).len()
}

pub(super) fn find(text: &str, file: &str) -> Vec<Result<Object, InputError>> {
    let text = text.replace(['“', '”'], "\"").replace(['‘', '’'], "'").replace('\u{a0}', " ");
    let lines: Vec<&str> = text.lines().map(unquoted).collect();
    let mut found = Vec::new();
    let mut at = 0;
    while at < lines.len() {
        let length = document_length(&lines[at..]);
        found.extend(read(&lines[at..at + length], Source::at(file, at as u64 + 1)));
        at += length.max(1);
    }
    found
}

fn unquoted(mut line: &str) -> &str {
    while let Some(rest) = line.strip_prefix('>') {
        line = rest.strip_prefix(' ').unwrap_or(rest);
    }
    line.trim_end()
}

/// How many lines belong to the manifest that starts at the first, if one does.
fn document_length(lines: &[&str]) -> usize {
    let margin = indent(lines[0]);
    if !["apiVersion:", "kind:", "allowVolumeExpansion:", "deletionPolicy:"]
        .iter()
        .any(|key| lines[0][margin..].starts_with(key))
    {
        return 0;
    }
    let mut versions = 0;
    let mut length = 0;
    for (index, line) in lines.iter().enumerate() {
        let (depth, text) = (indent(line), &line[indent(line)..]);
        if text.is_empty() || text.starts_with('#') {
            continue;
        }
        versions += usize::from(depth == margin && text.starts_with("apiVersion:"));
        // After an empty line, a sentence such as "note: ..." is likelier than a field.
        let after_gap = index > 0 && lines[index - 1].is_empty();
        let is_field = match text.split_once(':') {
            Some((key, _)) if after_gap => flat::is_top_level(key) && key != "kind",
            _ => {
                KEY.is_match(text.as_bytes())
                    || CAPITAL_KEY.is_match(text.as_bytes())
                    || text.starts_with("- ")
            }
        };
        if versions > 1 || depth < margin || depth == margin && !is_field {
            break;
        }
        length = index + 1;
    }
    length
}

fn read(lines: &[&str], source: Source) -> Option<Result<Object, InputError>> {
    let margin = indent(lines.first()?);
    let lines: Vec<&str> = lines.iter().map(|line| &line[indent(line).min(margin)..]).collect();
    let field = |key| {
        lines
            .iter()
            .find_map(|line| line.strip_prefix(key))
            .map(|value| value.trim_matches([' ', '"', '\'']))
    };
    let kind = field("kind:").filter(|kind| KINDS.contains(kind))?;
    field("apiVersion:")?;
    let skipped =
        |cause: &str| InputError::new(source.clone(), format!("a {kind} was left out: {cause}"));
    if lines.iter().any(|line| line.contains("{{")) {
        return Some(Err(skipped("it is a template")));
    }
    let is_flat = lines.iter().all(|line| indent(line) == 0) && lines.contains(&"metadata:");
    let text = if is_flat { flat::indent(&lines) } else { Ok(lines.join("\n")) };
    let object = text.and_then(|text| {
        let mut objects = yaml::parse_objects(&text, &source.file).map_err(|error| error.cause)?;
        let mut value = objects.pop().ok_or("it is empty")?.value;
        strip_state(&mut value);
        let needed = match kind {
            "StorageClass" => "/provisioner",
            "VolumeSnapshotClass" => "/driver",
            _ => "/spec/resources/requests/storage",
        };
        value.pointer(needed).ok_or(format!("it has no `{}`", needed[1..].replace('/', ".")))?;
        Ok(Object { value, source: source.clone() })
    });
    Some(object.map_err(|cause| skipped(&cause)))
}

/// Removes what the reporter's cluster wrote, which would tie the object to that cluster.
fn strip_state(value: &mut Value) {
    let mut keep = |pointer, wanted: &dyn Fn(&str) -> bool| {
        if let Some(fields) = value.pointer_mut(pointer).and_then(Value::as_object_mut) {
            fields.retain(|key, _| wanted(key));
        }
    };
    keep("", &|key| key != "status");
    keep("/spec", &|key| key != "volumeName");
    keep("/metadata", &|key| {
        ["name", "generateName", "namespace", "labels", "annotations"].contains(&key)
    });
    keep("/metadata/annotations", &|key| {
        let written = ["kubectl.kubernetes.io/", "pv.kubernetes.io/", "volume.kubernetes.io/"];
        !written.iter().any(|prefix| key.starts_with(prefix))
            && !key.ends_with("/storage-provisioner")
    });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CLASS: &str = "kind: StorageClass\napiVersion: storage.k8s.io/v1\nmetadata:\n  name: \
        quick\n  uid: u\n  annotations:\n    a/b: \"true\"\nparameters:\n  type: ssd\n  name: \
        pool\nprovisioner: disks.example.com\nmountOptions:\n- noatime\n";
    const CLAIM: &str = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata:\n  name: \
        copy\nspec:\n  dataSource:\n    kind: VolumeSnapshot\n    name: nightly\n  \
        accessModes:\n  - ReadWriteOnce\n  resources:\n    requests:\n      storage: 2Gi\n  \
        storageClassName: quick\nstatus:\n  phase: Pending\n";

    fn values(text: &str) -> Vec<Result<Value, String>> {
        let found = find(text, "f").into_iter();
        found
            .map(|object| object.map(|object| object.value).map_err(|error| error.to_string()))
            .collect()
    }

    #[test]
    fn quoting_and_lost_indentation_give_the_same_objects() {
        let text = format!("My class:\n{CLASS}\nand then my claim:\n{CLAIM}It stays Pending.\n");
        let expected = values(&text);
        assert_eq!(expected.len(), 2);
        let class = expected[0].as_ref().unwrap();
        assert_eq!(class["metadata"], json!({"name": "quick", "annotations": {"a/b": "true"}}));
        assert_eq!(expected[1].as_ref().unwrap().get("status"), None);
        let forms: [fn(&str) -> String; 4] = [
            |line| format!("{}\n", line.trim_start()),
            |line| format!("> {line}\n"),
            |line| format!("\t{}\r\n", line.trim_start()),
            |line| format!("    {line}\n"),
        ];
        for form in forms {
            assert_eq!(values(&text.lines().map(form).collect::<String>()), expected);
        }
    }

    #[test]
    fn what_cannot_be_recovered_safely_is_named_and_left_out() {
        let flat = CLAIM.replace("  ", "");
        for (text, cause) in [
            (flat.replace("status:", "novelField: 1\nstatus:"), "`novelField`"),
            (CLASS.replace("quick", "{{ .Values.name }}"), "template"),
            (CLASS.replace("provisioner: disks.example.com\n", ""), "no `provisioner`"),
        ] {
            let error = values(&text).remove(0).unwrap_err();
            assert!(error.starts_with("f:1: ") && error.contains(cause), "{error}");
        }
    }

    #[test]
    fn other_kinds_and_references_are_ignored() {
        assert_eq!(
            values("apiVersion: v1\nkind: Pod\nmetadata:\n  name: p\nref:\n  kind: StorageClass\n"),
            []
        );
    }
}
