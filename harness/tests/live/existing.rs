//! An existing cluster is tested as it is, and left as it was.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

use nix::sys::signal::Signal;
use pvcheck_model::record::Status;

use crate::kept::Kept;
use crate::support::Project;

/// Every object but the events, which the cluster makes and expires by itself.
fn objects(kept: &Kept) -> BTreeSet<String> {
    let kinds = kept.kubectl(&["api-resources", "--verbs=list,watch", "--output=name"]);
    let kinds: Vec<_> = kinds.lines().filter(|kind| !kind.starts_with("events")).collect();
    let template = r#"--output=jsonpath={range .items[*]}{.kind} {.metadata.namespace}/{.metadata.name} {.metadata.uid}{"\n"}{end}"#;
    kept.kubectl(&["get", &kinds.join(","), "--all-namespaces", template])
        .lines()
        .map(str::to_owned)
        .collect()
}

/// While `work` runs, copies a growing audit log as a policy that leaves out service accounts would
/// write it.
fn without_accounts<T: Send>(log: &str, mut copy: File, work: impl FnOnce() -> T + Send) -> T {
    let mut log = BufReader::new(File::open(log).unwrap());
    std::thread::scope(|scope| {
        let work = scope.spawn(work);
        let mut line = Vec::new();
        while !work.is_finished() {
            log.read_until(b'\n', &mut line).unwrap();
            if !line.ends_with(b"\n") {
                std::thread::sleep(Duration::from_millis(20));
                continue;
            }
            if !String::from_utf8_lossy(&line).contains(r#""username":"system:serviceaccount:"#) {
                copy.write_all(&line).unwrap();
            }
            line.clear();
        }
        work.join().unwrap()
    })
}

#[test]
fn it_is_judged_by_what_evidence_there_is_and_left_as_it_was() {
    let kept = Kept::with_reference_driver();
    let before = objects(&kept);
    let assert_unchanged = || {
        assert_eq!(
            objects(&kept).symmetric_difference(&before).collect::<Vec<_>>(),
            Vec::<&String>::new()
        )
    };
    let (project, kubeconfig) = (Project::new(), kept.file("kubeconfig"));
    let existing = [
        "run",
        "--cluster",
        "existing",
        "--kubeconfig",
        &kubeconfig,
        "--storage-class",
        "csi-reference",
    ];
    let scenarios = [
        "--scenario",
        "snapshot-restore",
        "--scenario",
        "retain*",
        "--scenario",
        "leader-election",
    ];

    let run = project.pvcheck(&[&existing[..], &scenarios].concat()).exits(0);
    run.ended("snapshot-restore", Status::Passed);
    assert!(run.ended("leader-election", Status::Skipped).message.contains("--allow-disruption"));
    run.ended("no-forbidden", Status::Passed);
    assert!(run.cell().notes.iter().any(|note| note.contains("no audit log")));
    assert_unchanged();

    let mut running = project.start(project.command(&[&existing[..], &scenarios].concat()));
    running.await_line("PASS  install");
    crate::support::eventually("a volume", || {
        !kept.kubectl(&["get", "volumesnapshotcontents", "--output=name"]).is_empty()
    });
    running.signal(Signal::SIGINT);
    running.finish().exits(130);
    assert_unchanged();

    let audit_log = kept.file("audit.jsonl");
    let partial = ["--scenario", "claim-lifecycle", "--audit-log", "partial.jsonl"];
    let run =
        without_accounts(&audit_log, File::create(project.path("partial.jsonl")).unwrap(), || {
            project.pvcheck(&[&existing[..], &partial].concat()).exits(3)
        });
    assert!(run.ended("no-forbidden", Status::Error).message.contains("its policy must record"));

    let without_events = "[{\"op\": \"test\", \"path\": \"/rules/6/resources\", \"value\": \
        [\"events\"]}, {\"op\": \"remove\", \"path\": \"/rules/6\"}]";
    kept.kubectl(&[
        "patch",
        "clusterrole",
        "csi-reference-provisioner",
        "--type=json",
        "--patch",
        without_events,
    ]);
    for evidence in [&[][..], &["--audit-log", &audit_log]] {
        let run = project
            .pvcheck(&[&existing[..], &["--scenario", "claim-lifecycle"], evidence].concat())
            .exits(1);
        run.ended("claim-lifecycle", Status::Passed);
        assert_eq!(
            run.ended("no-forbidden", Status::Failed).findings[0].resource.as_deref(),
            Some("events")
        );
    }

    // A log that has stopped must not pass for one with no refusals in it.
    let project = project.file("stopped.jsonl", "");
    let stopped =
        ["--scenario", "clone", "--audit-log", "stopped.jsonl", "--storage-class", "csi-referenc"];
    let run = project.pvcheck(&[&existing[..5], &stopped].concat()).exits(3);
    assert!(
        run.ended("install", Status::Misconfigured)
            .message
            .contains("did you mean `csi-reference`")
    );
    assert!(run.ended("no-forbidden", Status::Error).message.contains("not complete"));
}
