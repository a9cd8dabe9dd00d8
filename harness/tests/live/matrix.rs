//! Cells side by side.

use pvcheck_model::record::Exit;

use crate::support::Project;

const CONFIG: &str = "
version: 1
pull: never
clusters: [local]
scenarios: [claim-lifecycle]
variants:
  - {name: no-class, manifests: [nothing.yaml]}
  - local-path
  - name: known
    manifests: [nothing.yaml]
    expectedFailures: [{scenario: install, reason: it has no class}]
";

#[test]
fn a_broken_cell_stops_no_other_and_an_expected_failure_is_no_failure() {
    let nothing = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}";
    let project = Project::new().file("pvcheck.yaml", CONFIG).file("nothing.yaml", nothing);
    let run = project.pvcheck(&["run", "--jobs", "2"]).exits(1).record;
    let exits: Vec<_> =
        run.cells.iter().map(|cell| (cell.id.variant.as_str(), cell.exit())).collect();
    assert_eq!(
        exits,
        [("no-class", Exit::Failed), ("local-path", Exit::Passed), ("known", Exit::Usage)]
    );
    assert_eq!(run.cells[1].findings, []);
}
