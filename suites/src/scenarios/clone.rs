//! A claim as the source of another.

use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::Result;
use pvcheck_model::variant::Capability;

use super::Scenario;
use crate::context::{CaseContext, Claim, Data};
use crate::need::Need;
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "clone",
    proves: "A clone holds its source's data, and writing to it leaves the source alone",
    needs: &[Need::Has(Capability::Clone)],
    shows: Some(Capability::Clone),
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    check_clone(case, case.claim("source")).await
}

/// Makes `source`, and clones it.
pub(super) async fn check_clone(case: &CaseContext, source: Claim) -> Result<String> {
    let trial = case.trying(Capability::Clone).or(source.trial);
    let source = case.create(source).await?;
    let data = case.write_and_unmount(&source).await?;
    let source = source.accepted();
    let volume = case.bound(&source).await?;
    // Some drivers clone only a volume that is not attached.
    case.detached(&volume).await?;

    let (size, node, block) = (volume.capacity(), case.node_of(&source), source.block);
    let clone =
        Claim { source: Some(source.at.clone()), size, node, block, trial, ..case.claim("clone") };
    let clone = case.create(clone).await?;
    if case.mountable(&clone).await? {
        case.step("reading claim clone, and overwriting it");
        let report = case.run(&case.probe(&clone).get().put(&Data::random())).await?;
        data.check(&report, &clone, "its source's data")?;
        case.read(&source, &data, "its own data after its clone was overwritten").await?;
    }
    case.delete(&clone).await?;
    Ok(case.showed("the clone held its source's data, apart from it", "the clone bound"))
}
