//! A raw block volume as the source of another.

use pvcheck_model::stop::Result;
use pvcheck_model::variant::Capability;

use super::clone::check_clone;
use super::{Body, Scenario};
use crate::context::{CaseContext, Claim};
use crate::need::Need;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "clone-block",
    proves: "A clone of a raw block volume holds its source's data, apart from it",
    needs: &[Need::Has(Capability::Clone), Need::Has(Capability::Block)],
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let trial = case.trying(Capability::Block);
    check_clone(case, Claim { block: true, trial, ..case.claim("source") }).await
}
