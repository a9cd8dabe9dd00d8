//! `pvcheck diagnose` on a running cluster, as an account that may only read.

use serde_json::Value;

use crate::kept::Kept;
use crate::support::{Project, eventually};

const READER: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: reader}
rules:
  - {apiGroups: [''], resources: [pods/log], verbs: [get]}
  - apiGroups: ['']
    resources: [pods, events, persistentvolumes, persistentvolumeclaims, serviceaccounts]
    verbs: [list]
  - apiGroups: [apps, storage.k8s.io, snapshot.storage.k8s.io, rbac.authorization.k8s.io]
    resources: ['*']
    verbs: [list]";

/// A class, a claim of it and a pod that mounts it, all called `name`.
fn workload(name: &str, provisioner: &str, parameters: &str) -> String {
    format!(
        "---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {{name: {name}}}
provisioner: {provisioner}
allowVolumeExpansion: true
parameters: {{{parameters}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{name: {name}, namespace: default}}
spec:
  storageClassName: {name}
  accessModes: [ReadWriteOnce]
  resources: {{requests: {{storage: 1Gi}}}}
---
apiVersion: v1
kind: Pod
metadata: {{name: {name}, namespace: default}}
spec:
  volumes: [{{name: data, persistentVolumeClaim: {{claimName: {name}}}}}]
  containers:
    - name: main
      image: busybox:1.37
      command: [sh, -c, 'echo CANARY reference.pvcheck.test; sleep 600']
      env: [{{name: DATABASE, value: CANARY}}]
      volumeMounts: [{{name: data, mountPath: /data}}]
"
    )
}

#[test]
fn each_stuck_object_gets_its_cause_and_the_saved_evidence_gives_the_same() {
    const DRIVER: &str = "reference.pvcheck.test";
    let kept = Kept::with_reference_driver();
    let secret = "csi.storage.k8s.io/provisioner-secret-name: login, \
        csi.storage.k8s.io/provisioner-secret-namespace: default";
    let broken = [
        workload("misnamed", "nobody.example.com", "password: CANARY"),
        workload("denied", DRIVER, "fault: deny-mount"),
        workload("unattached", DRIVER, "fault: never-attach"),
        workload("secretive", DRIVER, secret),
    ];
    let project = Project::new()
        .file("healthy.yaml", &format!("{READER}\n{}", workload("healthy", DRIVER, "")))
        .file("broken.yaml", &broken.concat());
    let apply = |file| kept.kubectl(&["apply", "--filename", project.path(file).to_str().unwrap()]);
    apply("healthy.yaml");
    let kubeconfig = kept.kubeconfig_of("reader", "reader");
    let diagnose = |args: &[&str]| {
        project.pvcheck(&[&["diagnose", "--kubeconfig", &kubeconfig], args].concat())
    };
    let findings = |args: &[&str]| {
        let output = diagnose(&[args, &["--format=json"]].concat()).output;
        let json: Value = serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}"));
        json["findings"].as_array().unwrap().clone()
    };
    kept.kubectl(&["wait", "--for=condition=Ready", "--namespace=default", "pod/healthy"]);
    assert!(diagnose(&[]).exits(0).output.starts_with("No claim"));

    apply("broken.yaml");
    eventually("four causes", || findings(&[]).len() >= 4);
    for (claim, field, value) in [
        ("misnamed", "kind", "no-provisioner"),
        ("denied", "kind", "mount-refused"),
        ("secretive", "cause", "missing-rule"),
    ] {
        let found = findings(&["--claim", claim]);
        assert!(found.len() == 1 && found[0][field] == value, "{found:#?}");
    }
    let unattached = findings(&["--claim=default/unattached"]);
    assert!(unattached[0]["message"].as_str().unwrap().contains("never-attach"), "{unattached:#?}");
    diagnose(&["--claim=healthy"]).exits(0);
    diagnose(&["--namespace=kube-system"]).exits(0);
    assert!(diagnose(&["--claim=helthy"]).exits(2).output.contains("did you mean `healthy`"));

    let live = findings(&["--out=saved"]);
    let evidence = std::fs::read_to_string(project.path("saved/evidence.json")).unwrap();
    assert!(!evidence.contains("CANARY") && evidence.contains("csi-provisioner"));
    let again = project.pvcheck(&["diagnose", "saved", "--format=json"]).exits(1).output;
    assert_eq!(serde_json::from_str::<Value>(&again).unwrap()["findings"], Value::from(live));

    let audit = std::fs::read_to_string(kept.file("audit.jsonl")).unwrap();
    let records = audit.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let own = records.filter(|it| it["user"]["username"] == "system:serviceaccount:default:reader");
    let verbs = std::collections::BTreeSet::from_iter(own.map(|it| it["verb"].to_string()));
    assert_eq!(Vec::from_iter(verbs), ["\"get\"", "\"list\""]);
}
