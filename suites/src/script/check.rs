//! Finding the mistakes in a scenario file before any cluster starts.

use std::collections::BTreeSet;
use std::path::Path;

use pvcheck_model::input::{InputError, Source, closest};
use pvcheck_model::object::Object;
use pvcheck_model::record::{INSTALL, NO_FORBIDDEN};
use pvcheck_model::variant::Capability;
use pvcheck_model::yaml;

use super::format::{Awaited, ScriptFile, Step};
use crate::SCENARIOS;

const CLAIM: &str = "PersistentVolumeClaim";
const SNAPSHOT: &str = "VolumeSnapshot";

/// Checks `file`, reads the manifests that it applies, and adds the needs that its steps imply.
pub(super) fn prepare(file: &mut ScriptFile, path: &Path) -> Result<(), InputError> {
    let wrong = |cause: String| InputError::in_file(path, cause);
    check_name(&file.name).map_err(wrong)?;
    let mut built_in =
        SCENARIOS.iter().map(|scenario| scenario.name).chain([INSTALL, NO_FORBIDDEN]);
    if built_in.any(|name| name == file.name) {
        return Err(wrong(format!("`{}` is the name of a built-in scenario", file.name)));
    }
    let mut made = Made::default();
    for (step, number) in file.steps.iter_mut().zip(1..) {
        made.follow(step, path).map_err(|cause| wrong(format!("step {number}: {cause}")))?;
    }
    let only_creates = |step: &Step| matches!(step, Step::Apply { .. } | Step::Claim { .. });
    if file.steps.iter().all(only_creates) {
        return Err(wrong("no step checks anything; add one such as `bind` or `wait`".into()));
    }
    if file.steps.iter().any(|step| matches!(step, Step::Snapshot { .. })) {
        file.needs.push(Capability::Snapshots);
    }
    Ok(())
}

/// What the steps so far have made and not deleted.
#[derive(Default)]
struct Made {
    /// By kind and name, with whether a storage step made it.
    objects: Vec<(String, String, bool)>,
    data: BTreeSet<String>,
}

impl Made {
    fn follow(&mut self, step: &mut Step, path: &Path) -> Result<(), String> {
        match step {
            Step::Apply { file, object, objects } => {
                let read = match (file, object.take()) {
                    (Some(file), None) => yaml::read_objects(&path.with_file_name("").join(file)),
                    (None, Some(value)) => {
                        Object::new(value, Source::file("`object`")).map(|object| vec![object])
                    }
                    _ => return Err("`apply` takes either `file` or `object`".into()),
                };
                *objects = read.map_err(|error| error.to_string())?;
                objects.iter().try_for_each(|object| self.add_applied(object))
            }
            Step::Claim { name, .. } => self.add(CLAIM, name),
            Step::Bind { claim } => self.require(CLAIM, claim),
            Step::Write { claim, data } => {
                self.require(CLAIM, claim)?;
                let is_new = self.data.insert(data.clone());
                is_new.then_some(()).ok_or_else(|| format!("data `{data}` is written twice"))
            }
            Step::Read { claim, data } => {
                self.require(CLAIM, claim)?;
                known("data", data, self.data.iter().map(String::as_str).collect())
            }
            Step::Snapshot { name, claim } => {
                self.require(CLAIM, claim).and_then(|()| self.add(SNAPSHOT, name))
            }
            Step::Restore { name, snapshot, .. } => {
                self.require(SNAPSHOT, snapshot).and_then(|()| self.add(CLAIM, name))
            }
            Step::Delete { kind, name } => {
                let of_kind = self.objects.iter().filter(|made| made.0 == *kind);
                known(kind, name, of_kind.map(|made| made.1.as_str()).collect())?;
                self.objects.retain(|made| (&made.0, &made.1) != (kind, name));
                Ok(())
            }
            Step::Wait(awaited) => check_wait(awaited),
            Step::ExpectFinding(_) => Ok(()),
        }
    }

    fn add(&mut self, kind: &str, name: &str) -> Result<(), String> {
        check_name(name)?;
        self.insert(kind, name, true)
    }

    fn add_applied(&mut self, object: &Object) -> Result<(), String> {
        let labels = &object.value["metadata"]["labels"];
        match object.text("/metadata/name") {
            _ if !labels.is_null() && !labels.is_object() => {
                Err(format!("the labels of {} are not a map", object.reference()))
            }
            Some(name) => self.insert(object.kind(), name, false),
            None => Err(format!("a {} has `generateName`, and needs a `name`", object.kind())),
        }
    }

    fn insert(&mut self, kind: &str, name: &str, by_storage_step: bool) -> Result<(), String> {
        if self.objects.iter().any(|made| made.0 == kind && made.1 == name) {
            return Err(format!("{kind} `{name}` is made twice"));
        }
        self.objects.push((kind.to_owned(), name.to_owned(), by_storage_step));
        Ok(())
    }

    fn require(&self, kind: &str, name: &str) -> Result<(), String> {
        let of_kind = || self.objects.iter().filter(|made| made.0 == kind);
        if of_kind().any(|made| made.1 == name && !made.2) {
            return Err(format!(
                "{kind} `{name}` comes from `apply`; only `wait` and `delete` take it"
            ));
        }
        known(kind, name, of_kind().map(|made| made.1.as_str()).collect())
    }
}

fn known(what: &str, name: &str, names: Vec<&str>) -> Result<(), String> {
    if names.contains(&name) {
        return Ok(());
    }
    let hint = closest(name, names).map(|meant| format!("; did you mean `{meant}`?"));
    Err(format!("no earlier step leaves {what} `{name}`{}", hint.unwrap_or_default()))
}

fn check_name(name: &str) -> Result<(), String> {
    let is_label = (1..=63).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && name.trim_matches('-') == name;
    is_label.then_some(()).ok_or_else(|| {
        format!("`{name}` is not a name; use up to 63 lower-case letters, digits and inner dashes")
    })
}

fn check_wait(awaited: &Awaited) -> Result<(), String> {
    let Awaited { condition, field, equals, gone, .. } = awaited;
    match (condition, field, equals, gone) {
        (None, Some(field), Some(_), false) if !field.starts_with('/') => {
            Err(format!("`{field}` is not a JSON pointer; write it as in /status/phase"))
        }
        (Some(_), None, None, false)
        | (None, Some(_), Some(_), false)
        | (None, None, None, true) => Ok(()),
        _ => Err("`wait` takes one of `condition`, `field` with `equals`, and `gone: true`".into()),
    }
}
