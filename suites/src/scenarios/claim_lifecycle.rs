//! The life of one claim, in its class's own binding mode and under its own policy.

use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::Result;

use super::{Classes, Scenario};
use crate::context::CaseContext;
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "claim-lifecycle",
    proves: "A claim binds to a volume from this provisioner, with the size and mode asked for; \
        one pod reads what another wrote; deletion follows the class's policy",
    classes: Classes::Every,
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let claim = case.create(case.claim("data")).await?;
    let data = case.write_and_unmount(&claim).await?;
    case.read(&claim, &data, "what the last pod wrote").await?;
    case.delete(&claim).await?;
    let fate = if claim.class.retains() { "retained" } else { "deleted" };
    Ok(format!("{}, and the volume was {fate}", case.showed("bound, written, read back", "bound")))
}
