//! A claim that a pod mounts read-only.

use pvcheck_model::ensure;
use pvcheck_model::stop::Result;

use super::{Scenario, When};
use crate::context::CaseContext;
use crate::need::MOUNT;
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "read-only",
    proves: "A read-only mount shows the data and refuses writes",
    needs: &[MOUNT],
    when: When::NamedOrCsi,
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let claim = case.create(case.claim("data")).await?;
    // A volume that is still staged for writing may not be mountable read-only.
    let data = case.write_and_unmount(&claim).await?;

    case.step("mounting claim data read-only");
    let mut probe = case.probe(&claim).get().writable();
    probe.read_only = true;
    let report = case.run(&probe).await?;
    data.check(&report, &claim, "its data when it is mounted read-only")?;
    ensure!(report.get("writable") == "no", "a pod wrote to a volume that it mounted read-only");
    Ok("the data was readable, and a write was refused".into())
}
