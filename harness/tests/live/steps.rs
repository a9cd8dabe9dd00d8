//! The steps of users' own scenarios, each beside a twin that must fail. They share one cluster.

use pvcheck_model::record::Status::{Failed, Misconfigured, Passed};

use crate::support::Project;

const MANUAL: &str = include_str!("../../../docs/own-scenarios.md");

const APPLIED_CLAIM: &str = "
  - apply:
      object:
        apiVersion: v1
        kind: PersistentVolumeClaim
        metadata: {name: a}
        spec:
          storageClassName: ${class}
          accessModes: [ReadWriteOnce]
          resources: {requests: {storage: 64Mi}}
  - write: {claim: a, data: x}
  - snapshot: {name: s, claim: a}
  - expand: {claim: a, size: 192Mi}
  - wait:
      {apiVersion: v1, kind: PersistentVolumeClaim, name: a, field: /status/capacity/storage,
       equals: 192Mi}
  - read: {claim: a, data: x}
  - delete: {kind: PersistentVolumeClaim, name: a}";

const READ_ONLY: &str = "
  - claim: {name: a}
  - pod: {name: app, claim: a, readOnly: true}
  - exec: {pod: app, command: [touch, /data/new], exitCode: 1, contains: Read-only}
  - exec: {pod: app, run: 'exit 7'}";

const EMPTY_CLONE: &str = "
  - claim: {name: a, class: faulty}
  - write: {claim: a, data: x}
  - clone: {name: b, claim: a}
  - read: {claim: b, data: x}";

const NO_GROWTH: &str = "
  - claim: {name: a, class: faulty}
  - expand: {claim: a}";

/// Only a pod that was really replaced has lost what it kept outside its volume.
const FORGETFUL_POD: &str = "
  - claim: {name: a}
  - pod: {name: app, claim: a}
  - exec: {pod: app, run: echo kept > /dev/shm/note; cat /dev/shm/note, stdout: kept}
  - restart: {kind: Pod, name: app}
  - exec: {pod: app, run: cat /dev/shm/note || echo lost, stdout: kept}";

const NO_PROGRAM: &str = "
  - claim: {name: a}
  - pod: {name: app, claim: a}
  - exec: {pod: app, command: [no-such-program]}";

const OWN_RESTART: &str = "
  - restart: {kind: Deployment, name: resizer}
  - restart: {kind: Deployment, name: coredns}";

#[test]
fn each_step_passes_on_a_sound_driver_and_fails_on_its_twin() {
    let cases = [
        ("applied-claim", APPLIED_CLAIM, Passed, "7 steps passed"),
        ("exit-code", READ_ONLY, Failed, "exited with 7, not 0"),
        ("empty-clone", EMPTY_CLONE, Failed, "claim b is empty"),
        ("no-growth", NO_GROWTH, Failed, "does not set allowVolumeExpansion"),
        ("forgetful-pod", FORGETFUL_POD, Failed, r#"printed "lost", not "kept""#),
        ("no-program", NO_PROGRAM, Misconfigured, "no-such-program"),
        ("own-restart", OWN_RESTART, Misconfigured, "Deployment `coredns`, and the variant has"),
    ];
    let mut files = Vec::from(
        cases.map(|(name, steps, ..)| (name, format!("version: 1\nname: {name}\nsteps:{steps}"))),
    );
    let examples = ["grow-and-restart", "database-copy"];
    files.extend(examples.map(|name| (name, example(name).to_owned())));

    let listed = Vec::from_iter(files.iter().map(|(name, _)| format!("{name}.yaml"))).join(", ");
    let mut project = Project::with_variant(&format!(
        "base: csi-reference\nmanifests: [faulty.yaml]\nscenarios: [{listed}]"
    ))
    .file(
        "faulty.yaml",
        "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: faulty}, \
         provisioner: reference.pvcheck.test, parameters: {fault: empty-clone}}",
    );
    let mut args = vec!["variant.yaml"];
    for (name, text) in &files {
        project = project.file(&format!("{name}.yaml"), text);
        args.extend(["--scenario", name]);
    }
    let run = project.run(&args);
    for (name, _, status, text) in cases {
        let message = &run.ended(name, status).message;
        assert!(message.contains(text), "{name}: {message}");
    }
    for name in examples {
        run.ended(name, Passed);
    }
}

fn example(name: &str) -> &'static str {
    let blocks = MANUAL.split("```yaml\n").filter_map(|rest| rest.split("```").next());
    blocks.into_iter().find(|block| block.contains(&format!("\nname: {name}\n"))).unwrap()
}
