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
    let node = case.read_on(&claim, &data, "what the last pod wrote").await?;
    let volume = case.bound(&claim).await?;
    let stored = case.find_in_backends(data).await?;
    case.delete(&claim).await?;
    let fate = match (stored, node) {
        _ if claim.class.retains() => "the volume was retained".into(),
        (Some(stored), _) => case.check_removed(&stored, &claim, &volume).await?,
        (_, Some(node)) if case.check_folder_emptied(&volume, &node).await? => {
            "the volume and its data were deleted".into()
        }
        _ => "the PersistentVolume was removed".into(),
    };
    Ok(format!("{}, and {fate}", case.showed("bound, written, read back", "bound")))
}
