//! A volume with no file system.

use pvcheck_model::stop::Result;
use pvcheck_model::variant::Capability;

use super::Scenario;
use crate::context::{CaseContext, Claim};
use crate::need::Need;
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "block",
    proves: "One pod reads from a raw block device what another wrote",
    needs: &[Need::Has(Capability::Block)],
    shows: Some(Capability::Block),
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let trial = case.trying(Capability::Block);
    let claim = case.create(Claim { block: true, trial, ..case.claim("device") }).await?;
    let data = case.write_and_unmount(&claim).await?;
    case.read(&claim.accepted(), &data, "what the last pod wrote").await?;
    Ok(case.showed("the device kept its data, for pods that ran as root", "a block claim bound"))
}
