//! Volumes from the previous release under the release that is being tested.

use k8s_openapi::api::storage::v1::StorageClass;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::record::Status;
use pvcheck_model::stop::{Result, Stop};

use super::{Classes, Scenario};
use crate::Schedule;
use crate::context::{CaseContext, Claim, Data};
use crate::need::Need;
use crate::scenarios::{Body, Continuation};
use crate::subject::Class;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "upgrade",
    proves: "Data written under the previous release survives the upgrade, its volume can be \
        deleted, and new claims bind",
    needs: &[Need::PreviousRelease],
    classes: Classes::One,
    schedule: Schedule::AroundUpgrade,
    body: Body::Split(|case| Box::pin(before(case))),
    ..Scenario::DEFAULT
};

async fn before(case: &CaseContext) -> Result<Continuation> {
    let old = case.create(case.claim("old")).await?;
    let data = match case.write(&old).await {
        Ok(data) => Some(data),
        // The release under test may be the one that mends this.
        Err(stop) if stop.status == Status::Failed => {
            case.skip_check(&format!(
                "that old data survives: the previous release failed: {stop}"
            ));
            None
        }
        Err(stop) => return Err(stop),
    };

    case.step("upgrading");
    Ok(Box::new(move |case| Box::pin(after(case, old, data))))
}

async fn after(case: &CaseContext, old: Claim, data: Option<Data>) -> Result<String> {
    let new = case.request(Claim { class: successor(case).await?, ..case.claim("new") }).await?;
    let Some(data) = data else {
        case.delete(&new).await?;
        return Ok("a new claim bound, though the previous release had served none".into());
    };
    case.read(&old, &data, "what was written before the upgrade").await?;
    case.bound(&new).await?;
    tokio::try_join!(case.delete(&old), case.delete(&new))?;
    let kept = case.showed("the old volume kept its data and was", "the old volume was");
    Ok(format!("{kept} reclaimed, and a new claim bound"))
}

/// The new release may have changed the class, or put another in its place.
async fn successor(case: &CaseContext) -> Result<Class> {
    let (name, provisioner) = (case.class.name(), &case.class.provisioner);
    let classes = case.waiter().list::<StorageClass>().await?;
    classes
        .into_iter()
        .filter(|class| class.name() == name || class.provisioner == *provisioner)
        .max_by_key(|class| class.name() == name)
        .ok_or_else(|| Stop::failed(format!("the upgrade left no class of {provisioner}")))
}
