//! Objects from files, URLs and kustomizations.

use std::path::Path;
use std::time::Duration;

use pvcheck_host::Job;
use pvcheck_host::command::Command;
use pvcheck_host::tools::{Tool, Tools};
use pvcheck_model::error::{Ending, Error, Result};
use pvcheck_model::input::{Source, decode, shown};
use pvcheck_model::object::Object;
use pvcheck_model::yaml;
use serde_json::Value;

use super::{download, without_credentials};
use crate::source::locate;

const KUSTOMIZE_DEADLINE: Duration = Duration::from_secs(120);

/// What Go programs, and the git that they run, say when the fault is not the user's.
const OUTAGES: [&str; 18] = [
    "dial tcp",
    "connection refused",
    "connection reset",
    "i/o timeout",
    "no such host",
    "could not resolve host",
    "failed to connect to",
    "tls handshake",
    "client.timeout exceeded",
    "proxyconnect",
    "x509:",
    "\": eof",
    "too many requests",
    "toomanyrequests",
    "internal server error",
    "bad gateway",
    "service unavailable",
    "gateway timeout",
];

/// Whether a Go program's error blames a server or the network, and not what was asked of them.
pub fn is_outage(said: &str) -> bool {
    let lower = said.to_lowercase();
    OUTAGES.iter().any(|sign| lower.contains(sign))
}

pub(super) fn read(path: &Path) -> Result<Vec<Object>> {
    let mut objects = yaml::read_objects(path)?;
    for object in &mut objects {
        object.source.file = shown(object.source.file.as_ref());
    }
    Ok(as_written(objects))
}

pub(super) fn fetch(url: &str, job: &Job) -> Result<Vec<Object>> {
    let name = without_credentials(url);
    let text = decode(&download::get(url, job)?, &name)?;
    if text.trim_start().starts_with('<') {
        let cause = "is a web page, not a manifest; give the address of the raw file";
        return Err(Error::Usage(format!("{name}: {cause}")));
    }
    Ok(as_written(yaml::parse_objects(&text, &name)?))
}

pub(super) fn kustomize(folder: &Path, tools: &Tools, job: &Job) -> Result<Vec<Object>> {
    let name = shown(folder);
    // The leading `./` keeps a folder's name from being read as a flag or a git address.
    let built = Command::new(tools.get(Tool::Kustomize, job)?, KUSTOMIZE_DEADLINE)
        .arg("build")
        .arg(Path::new(".").join(folder))
        .run(job)
        .map_err(|error| blame(error, &format!("kustomize cannot build {name}")))?;
    let mut objects = yaml::parse_objects(&built, &format!("the output of kustomize for {name}"))?;
    for object in &mut objects {
        object.source = Source::file(&name);
    }
    locate::in_bases(&mut objects, folder);
    Ok(as_written(objects))
}

/// Sorts the failure of a program that reads the user's files, and may fetch what they name.
pub(super) fn blame(error: Error, doing: &str) -> Error {
    let Error::Command(failure) = error else { return error };
    let said = failure.output.trim_start_matches("Error: ");
    match failure.ending {
        Ending::Exited(status) if status.code().is_some() => {
            (if is_outage(said) { Error::Environment } else { Error::Usage })(format!(
                "{doing}: {said}"
            ))
        }
        ending => Error::Environment(format!("{doing}: it {ending}\n{said}").trim_end().to_owned()),
    }
}

/// Drops what a cluster added to objects that were saved with `kubectl get -o yaml`.
fn as_written(mut objects: Vec<Object>) -> Vec<Object> {
    for object in &mut objects {
        let was_live = ["/metadata/uid", "/metadata/resourceVersion"]
            .iter()
            .any(|pointer| object.value.pointer(pointer).is_some());
        let has_address =
            object.kind() == "Service" && object.text("/spec/clusterIP") != Some("None");
        let value = &mut object.value;
        remove(value, "", &["status"]);
        remove(value, "/metadata", &["uid", "resourceVersion", "generation", "selfLink"]);
        remove(value, "/metadata", &["creationTimestamp", "managedFields"]);
        remove(value, "/metadata", &["deletionTimestamp", "deletionGracePeriodSeconds"]);
        remove(
            value,
            "/metadata/annotations",
            &["kubectl.kubernetes.io/last-applied-configuration"],
        );
        if was_live {
            // An owner from another cluster does not exist here, so the object would be collected.
            remove(value, "/metadata", &["ownerReferences"]);
            remove(value, "/metadata/annotations", &["deployment.kubernetes.io/revision"]);
        }
        if was_live && has_address {
            remove(value, "/spec", &["clusterIP", "clusterIPs"]);
        }
    }
    objects
}

fn remove(value: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(Value::Object(fields)) = value.pointer_mut(pointer) {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_exported_object_loses_what_its_cluster_gave_it() {
        let text = "
apiVersion: v1
kind: Service
metadata: {name: s, uid: u, resourceVersion: '7', ownerReferences: [{uid: o}], labels: {a: b}}
spec: {clusterIP: 10.1.1.1, clusterIPs: [10.1.1.1], ports: []}
status: {}
---
{apiVersion: v1, kind: Service, metadata: {name: fixed}, spec: {clusterIP: 10.1.1.1}}
---
{apiVersion: v1, kind: Service, metadata: {name: headless, uid: u}, spec: {clusterIP: None}}
";
        let objects = as_written(yaml::parse_objects(text, "f").unwrap());
        let expected = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "s", "labels": {"a": "b"}},
            "spec": {"ports": []},
        });
        assert_eq!(objects[0].value, expected);
        assert_eq!(objects[1].text("/spec/clusterIP"), Some("10.1.1.1"));
        assert_eq!(objects[2].text("/spec/clusterIP"), Some("None"));
    }

    #[test]
    fn an_outage_is_told_from_a_wrong_name() {
        for said in
            ["429 Too Many Requests", "net/http: TLS handshake timeout", "x509: unknown authority"]
        {
            assert!(is_outage(said), "{said}");
        }
        assert!(!is_outage("failed to resolve reference \"example.com/a:v9\": not found"));
    }
}
