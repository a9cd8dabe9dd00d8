//! The free room that a driver publishes for the scheduler.

use k8s_openapi::api::storage::v1::CSIStorageCapacity;
use pvcheck_kube::Progress;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::Result;
use pvcheck_model::units::Size;
use pvcheck_model::variant::Capability;

use super::{Body, Scenario};
use crate::context::{CaseContext, Claim};
use crate::need::Need;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "storage-capacity",
    proves: "Room is published for a new class, a pod is scheduled by it, and it is withdrawn \
        with the class",
    needs: &[Need::Has(Capability::StorageCapacity)],
    shows: Some(Capability::StorageCapacity),
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    // The scheduler looks at capacity only for a class that waits for it.
    let class = case.late_class().await?;
    let (name, size) = (class.name(), case.subject.claim_size());
    case.step(&format!("waiting for the capacity of class {name}"));
    let has_room = || async {
        Ok(match published(case, name).await?.into_iter().max() {
            Some(room) if room >= size => Progress::Done,
            Some(room) => Progress::Pending(format!("the most that is published is {room}")),
            None => Progress::Pending("there is no CSIStorageCapacity for it".into()),
        })
    };
    case.poll(&format!("room for {size} to be published for class {name}"), has_room).await?;

    let claim = case.create(Claim { class: class.clone(), ..case.claim("data") }).await?;
    case.write(&claim).await?;
    case.delete(&claim).await?;
    case.leave_nothing().await?;

    case.step(&format!("deleting class {name}"));
    case.cleanup.delete(&class.reference()).await?;
    let is_withdrawn = || async {
        Ok(match published(case, name).await?.len() {
            0 => Progress::Done,
            count => Progress::Pending(format!("CSIStorageCapacity objects left: {count}")),
        })
    };
    case.poll(&format!("the capacity of class {name} to be withdrawn"), is_withdrawn).await?;
    Ok("capacity was published for a new class, and withdrawn with it".into())
}

/// For each part of the cluster, the largest volume that the scheduler would place there.
async fn published(case: &CaseContext, class: &str) -> Result<Vec<Size>> {
    let all = case.client().list::<CSIStorageCapacity>(None).await?;
    let room = |it: CSIStorageCapacity| {
        let largest = it.maximum_volume_size.or(it.capacity);
        largest.and_then(|quantity| quantity.0.parse().ok()).unwrap_or(Size(0))
    };
    Ok(all.into_iter().filter(|it| it.storage_class_name == class).map(room).collect())
}
