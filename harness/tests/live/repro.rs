//! `pvcheck repro`.

use pvcheck_model::record::Status;
use pvcheck_model::reproduction::Outcome;

use crate::support::{Finished, LOCAL, Project};

/// An error of the kind that a user pastes, under names that no variant has.
const REPORT: &str = "After the upgrade to Kubernetes v1.30.2 the log is full of this:
pods \"helper-7\" is forbidden: User \"system:serviceaccount:infra:volumes\" cannot get resource \
    \"pods/log\" in API group \"\" in the namespace \"infra\"
";

fn repro(project: &Project, args: &[&str]) -> Finished {
    project.pvcheck(&[&["repro"], &LOCAL[..], args].concat())
}

fn outcomes(run: &Finished) -> Vec<Outcome> {
    run.record.cells.iter().filter_map(|cell| Some(cell.reproduction.as_ref()?.outcome)).collect()
}

#[test]
fn every_built_in_reproduction_is_reproduced_and_fixed() {
    let project = Project::new();
    let run = repro(&project, &["--all"]).exits(0);
    assert_eq!(outcomes(&run), [Outcome::ReproducedAndFixed; 9], "{}", run.output);
    assert!(run.output.contains("efs-leader-lock [no-rule]: reproduced and fixed"));
    assert!(run.cases("leader-election").iter().any(|case| case.status == Status::Passed));
    for report in ["junit.xml", "report.html"] {
        let text = std::fs::read_to_string(run.out.join(report)).unwrap();
        assert!(text.contains("reproduced and fixed"), "{report}");
    }
}

#[test]
fn failing_for_another_reason_is_not_a_reproduction_and_a_wrong_fix_is_no_fix() {
    let written = "
version: 1
variant:
  base: local-path
  patches: [{target: {kind: Role}, revoke: [get pods/log]}]
scenarios: [claim-lifecycle]
faults:
  - name: other-reason
    expect: [{kind: rbac-denied, resource: secrets}]
  - name: wrong-fix
    expect: [{kind: rbac-denied, resource: pods/log}]
    fix:
      patches:
        - target: {kind: Role}
          json: [{op: add, path: /rules/-, value: {apiGroups: [''], resources: [pods], verbs: \
          ['*']}}]
";
    let run = repro(&Project::new().file("bug/repro.yaml", written), &["bug"]).exits(1);
    let expected = [Outcome::NotReproduced, Outcome::ReproducedNotFixed];
    assert_eq!(outcomes(&run), expected, "{}", run.output);
    assert!(run.output.contains("no-forbidden failed for another reason"), "{}", run.output);
}

#[test]
fn a_report_reproduces_only_on_a_target_that_has_its_error() {
    let keys = "base: local-path\npatches: [{target: {kind: Role}, revoke: [get pods/log]}]";
    let project = Project::with_variant(keys).file("issue.txt", REPORT);
    let from =
        |target| repro(&project, &["--from", "issue.txt", target, "--scenario", "claim-lifecycle"]);

    let healthy = from("local-path").exits(0);
    assert_eq!(outcomes(&healthy), [Outcome::NotReproduced]);
    assert!(healthy.output.contains("--kubernetes 1.30"), "{}", healthy.output);

    let broken = from("variant.yaml").exits(1);
    assert_eq!(outcomes(&broken), [Outcome::Reproduced]);
    // The second run kept the first one's folder.
    assert!(["issue", "issue-2"].iter().all(|name| broken.out.join("repro").join(name).is_dir()));
}
