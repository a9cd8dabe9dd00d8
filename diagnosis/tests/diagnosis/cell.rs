//! A made-up cell to feed to the diagnosis: manifests, and short ways to write each sort of
//! evidence.

use jiff::Timestamp;
use pvcheck_diagnosis::Diagnosis;
use pvcheck_model::evidence::{AuditRecord, ClusterEvent, Decision, LogLine, Request};
use pvcheck_model::finding::{Finding, Kind};
use pvcheck_model::k8s::AnyObject;
use pvcheck_model::object::{Object, ObjectRef};
use pvcheck_model::wait::{Stage, Wait};
use pvcheck_model::yaml;

pub const USER: &str = "system:serviceaccount:store:ctl";
pub const DRIVER: &str = "disk.example.com";
pub const LEASE: &str = "disk-example-com";
/// The namespace of the claim that the tests wait for.
pub const TESTS: &str = "pvcheck-ab-1";

/// A CSI controller whose RBAC is in order. Each line is a document, so that a test can break one.
pub const CHART: &str = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: ctl, \
    namespace: store}}
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: wide}, \
    rules: [{apiGroups: [\"\"], resources: [persistentvolumes, persistentvolumeclaims], \
    verbs: [list, watch, create]}]}
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: wide}, \
    roleRef: {kind: ClusterRole, name: wide}, subjects: [{kind: ServiceAccount, name: ctl, \
    namespace: store}]}
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: near, namespace: store}, \
    rules: [{apiGroups: [\"\"], resources: [endpoints], verbs: [get, create]}, \
    {apiGroups: [\"\"], resources: [pods], verbs: [\"*\"]}]}
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: near, \
    namespace: store}, roleRef: {kind: Role, name: near}, subjects: [{kind: ServiceAccount, \
    name: ctl}]}
{apiVersion: apps/v1, kind: Deployment, metadata: {name: ctl, namespace: store}, \
    spec: {template: {spec: {serviceAccountName: ctl, containers: [{name: main, \
    image: \"r.example/csi-provisioner:v1\"}]}}}}
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: disk}, \
    provisioner: disk.example.com}
";

/// Reads one object from each line. The nth is on line `2n - 1` of `chart.yaml`.
pub fn objects(lines: &str) -> Vec<Object> {
    let documents: Vec<_> = lines.lines().collect();
    yaml::parse_objects(&documents.join("\n---\n"), "chart.yaml").expect("the test's YAML is valid")
}

/// The chart with some text replaced.
pub fn chart_with(changes: &[(&str, &str)]) -> String {
    changes.iter().fold(CHART.to_owned(), |chart, (from, to)| {
        assert!(chart.contains(from), "the chart has no `{from}`");
        chart.replace(from, to)
    })
}

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).expect("the time is in range")
}

/// Reads `KIND [NAMESPACE/]NAME`.
pub fn id(text: &str) -> ObjectRef {
    let (kind, path) = text.split_once(' ').expect("a kind and a name");
    let (namespace, name) =
        path.split_once('/').map_or((None, path), |(a, b)| (Some(a.to_owned()), b));
    ObjectRef { kind: kind.to_owned(), namespace, name: name.to_owned() }
}

pub fn claim() -> ObjectRef {
    id(&format!("PersistentVolumeClaim {TESTS}/data"))
}

/// Reads `VERB RESOURCE [NAMESPACE/NAME]`, in which either part of the last word may be empty.
pub fn request(user: &str, text: &str) -> Request {
    let words: Vec<_> = text.split(' ').collect();
    let (namespace, name) = words.get(2).and_then(|word| word.split_once('/')).unwrap_or_default();
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    Request {
        user: user.to_owned(),
        permission: words[..2].join(" ").parse().expect("a permission"),
        namespace: given(namespace),
        name: given(name),
    }
}

/// A request of csi-provisioner's that succeeded.
pub fn allowed(second: i64, text: &str) -> AuditRecord {
    AuditRecord {
        time: Some(at(second)),
        request: request(USER, text),
        user_agent: Some("csi-provisioner/v0.0.0 (linux/amd64) kubernetes/$Format".to_owned()),
        code: 200,
        decision: Some(Decision::Allow),
        ..AuditRecord::default()
    }
}

/// A request of csi-provisioner's that no rule grants.
pub fn denied(second: i64, text: &str) -> AuditRecord {
    AuditRecord { code: 403, decision: Some(Decision::Forbid), ..allowed(second, text) }
}

/// The same request from another program.
pub fn by(binary: &str, user: &str, mut record: AuditRecord) -> AuditRecord {
    record.user_agent = Some(format!("{binary}/v0.0.0"));
    record.request.user = user.to_owned();
    record
}

pub fn warning(second: i64, object: ObjectRef, reason: &str, message: &str) -> ClusterEvent {
    let (reason, message) = (reason.to_owned(), message.to_owned());
    ClusterEvent {
        time: Some(at(second)),
        object,
        warning: true,
        reason,
        message,
        ..ClusterEvent::default()
    }
}

pub fn line(second: i64, text: &str) -> LogLine {
    let pod = id("Pod store/ctl-7f9-x2");
    LogLine { time: Some(at(second)), pod, container: "main".to_owned(), text: text.to_owned() }
}

/// The controller's pod, whose one container has this status.
pub fn pod(status: &str) -> AnyObject {
    written_pod(status).typed().expect("a pod")
}

pub fn written_pod(status: &str) -> Object {
    objects(&format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: ctl-7f9-x2, namespace: store}}, \
         spec: {{serviceAccountName: ctl, containers: [{{name: main, image: \
         \"r.example/csi-provisioner:v1\"}}]}}, status: {{phase: Running, podIP: 10.0.0.7, \
         containerStatuses: [{{name: main, {status}}}]}}}}"
    ))
    .remove(0)
}

/// The claim, once Kubernetes has handed it to this provisioner.
pub fn handed_to(driver: &str) -> AnyObject {
    let claim = objects(&format!(
        "{{apiVersion: v1, kind: PersistentVolumeClaim, spec: {{storageClassName: disk}}, \
     metadata: {{name: data, namespace: {TESTS}, uid: u-17, \
     annotations: {{volume.kubernetes.io/storage-provisioner: {driver}}}}}}}"
    ));
    claim[0].typed().expect("a claim")
}

/// A cell whose install ends at second 10, with its pod running and a claim waiting.
pub fn running(chart: &str) -> Diagnosis {
    let mut diagnosis = Diagnosis::new(Vec::new());
    diagnosis.installed(&objects(chart));
    diagnosis.audit(&allowed(0, "get /version"));
    diagnosis.observe(&pod("state: {running: {}}"));
    diagnosis.install_finished(at(10));
    diagnosis.observe(&handed_to(DRIVER));
    diagnosis
}

/// A wait for this object that began at second 20.
pub fn wait(stage: Stage, object: ObjectRef) -> Wait {
    Wait { stage, objects: vec![object], since: at(20) }
}

pub fn kinds(findings: &[Finding]) -> Vec<Kind> {
    findings.iter().map(|finding| finding.kind).collect()
}
