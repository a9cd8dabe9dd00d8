//! Deleting a claim while its volume is being made.

use pvcheck_model::stop::Result;

use super::Scenario;
use crate::context::CaseContext;
use crate::need::Need;
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "delete-pending",
    proves: "A claim that is deleted while it is being provisioned leaves no PersistentVolume \
        behind",
    needs: &[Need::DeletingClass],
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let doomed = case.request(case.claim("doomed")).await?;
    if !case.taken_up(&doomed).await? {
        case.skip_check("deletion in mid-flight: the claim was bound before it could be deleted");
    }
    case.step("deleting claim doomed");
    case.stop_users(&doomed).await?;
    case.cleanup.delete(&doomed.at).await?;

    // By the time that a later claim has come and gone, the first one's volume has turned up.
    let later = case.request(case.claim("later")).await?;
    case.delete(&later).await?;
    case.leave_nothing().await?;
    Ok("no volume was left behind".into())
}
