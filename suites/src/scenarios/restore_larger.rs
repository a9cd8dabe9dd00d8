//! Restoring a snapshot into more room than it was taken of.

use pvcheck_model::stop::Result;
use pvcheck_model::units::Size;
use pvcheck_model::variant::Capability;

use super::Scenario;
use crate::context::CaseContext;
use crate::need::Need;
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "restore-larger",
    proves: "A snapshot is restored into a claim of twice the size",
    needs: &[Need::Has(Capability::Snapshots), Need::Has(Capability::RestoreLarger)],
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let source = case.create(case.claim("source")).await?;
    let data = case.write(&source).await?;
    let snapshot = case.snapshot("snapshot", &source, case.snapshot_class(&source)?).await?;

    let mut larger = snapshot.restored_as("larger");
    larger.size = Size(larger.size.0.saturating_mul(2));
    let larger = case.create(larger).await?;
    case.read(&larger, &data, "the snapshot's data").await?;
    case.delete(&larger).await?;
    case.delete_snapshot(&snapshot).await?;
    Ok(format!("restored into {}", larger.size))
}
