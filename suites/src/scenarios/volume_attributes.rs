//! A claim's VolumeAttributesClass, set as it is made and changed while it is in use.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use pvcheck_kube::{Goal, Progress};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::Result;
use pvcheck_model::variant::Capability;
use pvcheck_model::wait::Stage;
use serde_json::json;

use super::{Body, Scenario};
use crate::context::{CaseContext, Claim};
use crate::need::{MOUNT, Need};

pub(super) const SCENARIO: Scenario = Scenario {
    name: "volume-attributes",
    proves: "A claim is made with a VolumeAttributesClass, and one that is in use changes to it \
        and keeps its data",
    needs: &[Need::Has(Capability::VolumeAttributes), MOUNT],
    shows: Some(Capability::VolumeAttributes),
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    // One change is all that some backends allow a volume in hours.
    let classes = case.subject.attributes_classes(&case.class);
    let class = classes.first().copied().unwrap_or_default();
    let trial = case.trying(Capability::VolumeAttributes);
    let born = Claim { attributes_class: Some(class.into()), trial, ..case.claim("born") };
    let born = case.request(born).await?;
    case.bound(&born).await?;
    has_class(case, &born, class).await?;

    let claim = case.create(case.claim("changed")).await?;
    let workload = case.start_workload(&claim).await?;
    case.step(&format!("changing claim changed to class {class}"));
    let patch = json!({"spec": {"volumeAttributesClassName": class}});
    case.client().patch::<PersistentVolumeClaim>(&claim.at, patch).await?;
    has_class(case, &Claim { trial, ..claim }, class).await?;
    case.finish_workload(&workload, "after its attributes changed").await?;
    Ok(format!("one claim was made with class {class}, and another changed to it while in use"))
}

async fn has_class(case: &CaseContext, claim: &Claim, class: &str) -> Result<()> {
    let goal = Goal::new(Stage::Other, &claim.at, &format!("to have the attributes of {class}"));
    let condition = |now: &PersistentVolumeClaim| {
        let status = now.status.clone().unwrap_or_default();
        match status.modify_volume_status {
            None if status.current_volume_attributes_class_name.text() == class => Progress::Done,
            None => Progress::Pending("nothing has taken the change up".into()),
            Some(change) => Progress::Pending(format!("the change is {}", change.status)),
        }
    };
    let waiter = case.waiter_for(claim.trial, case.waiter());
    let wait = waiter.object(goal, condition);
    case.on_trial(claim.trial, std::slice::from_ref(&claim.at), wait).await.map(drop)
}
