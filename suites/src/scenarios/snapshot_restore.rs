//! A restored snapshot holds the data of its moment, not the source's later data.

use pvcheck_model::ensure;
use pvcheck_model::stop::Result;
use pvcheck_model::variant::Capability;

use super::Scenario;
use crate::context::CaseContext;
use crate::need::Need;
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "snapshot-restore",
    proves: "A restore holds the snapshot's data after the source was overwritten; deletion \
        follows the snapshot class's policy",
    needs: &[Need::Has(Capability::Snapshots)],
    shows: Some(Capability::Snapshots),
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let source = case.create(case.claim("source")).await?;
    let data = case.write(&source).await?;
    let snapshot = case.snapshot("snapshot", &source, case.snapshot_class(&source)?).await?;
    let later = case.overwrite(&source).await?;

    let restored = case.create(snapshot.restored_as("restored")).await?;
    if case.mountable(&restored).await? {
        case.step("reading claim restored");
        let report = case.run(&case.probe(&restored).get()).await?;
        ensure!(
            !later.is_in(&report),
            "the restore is stale: it holds what was written to the source after the snapshot"
        );
        data.check(&report, &restored, "the snapshot's data")?;
    }

    // Some backends cannot delete a snapshot that has a restored volume, or a volume that has a
    // snapshot.
    case.delete(&restored).await?;
    case.delete_snapshot(&snapshot).await?;
    if !snapshot.is_retained() {
        case.delete(&source).await?;
    }
    Ok(case.showed("the restore held the snapshot's data", "the snapshot was restored"))
}
