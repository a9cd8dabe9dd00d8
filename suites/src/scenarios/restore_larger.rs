//! Restoring a snapshot into more room than it was taken of.

use pvcheck_model::stop::Result;
use pvcheck_model::variant::Capability;

use super::Scenario;
use crate::context::{CaseContext, Data, Growth};
use crate::need::Need;
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "restore-larger",
    proves: "A snapshot is restored into a claim of twice the size, and its file system grows",
    needs: &[Need::Has(Capability::Snapshots), Need::Has(Capability::RestoreLarger)],
    shows: Some(Capability::RestoreLarger),
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let source = case.create(case.claim("source")).await?;
    let (data, mut before) = (Data::random(), None);
    if case.mountable(&source).await? {
        case.step("writing to claim source");
        before = Some(case.run(&case.probe(&source).put(&data).room()).await?);
    }
    let snapshot = case.snapshot("snapshot", &source, case.snapshot_class(&source)?).await?;

    let mut larger = snapshot.restored_as("larger");
    let growth = Growth::doubling(larger.size);
    (larger.size, larger.trial) = (growth.to, case.trying(Capability::RestoreLarger));
    let larger = case.create(larger).await?;
    if let Some(before) = before {
        case.step("reading claim larger");
        let after = case.run(&case.probe(&larger).get().room()).await?;
        data.check(&after, &larger, "the snapshot's data")?;
        // Kubernetes lets a driver leave the file system as the snapshot had it.
        (growth.check_room(case, &before, &after))
            .map_err(|stop| case.lacks(Capability::RestoreLarger, &stop.message))?;
    } else {
        case.bind(&larger).await?;
    }
    case.delete(&larger).await?;
    case.delete_snapshot(&snapshot).await?;
    Ok(format!("restored into {}", larger.size))
}
