//! Growing a volume under a running pod.

use k8s_openapi::api::core::v1::Pod;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::Result;
use pvcheck_model::variant::Capability;
use serde_json::json;

use super::Scenario;
use crate::context::{CaseContext, Claim, Data};
use crate::need::{MOUNT, Need};
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "expand-online",
    proves: "A volume grows while a pod uses it, and keeps its data",
    needs: &[Need::Has(Capability::Expansion), Need::Has(Capability::OnlineExpansion), MOUNT],
    shows: Some(Capability::OnlineExpansion),
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let claim = case.create(case.claim("data")).await?;
    case.step("writing to claim data from a pod that stays");
    let data = Data::random();
    let mut holder = case.probe(&claim).put(&data).room().holding();
    holder.watches_growth = true;
    let holder = case.run(&holder).await?;
    let growing = Claim { trial: case.trying(Capability::OnlineExpansion), ..claim.clone() };
    let growth = case.grow(&growing, &*case.bound(&claim).await?).await?;
    // The kubelet looks at a pod's volumes when the pod changes, and otherwise once a minute.
    let touch = json!({"metadata": {"annotations": {"pvcheck.io/size": growth.to}}});
    case.client().patch::<Pod>(&holder.pod.reference(), touch).await?;
    // The kubelet tells the pod of the node plugin's refusal.
    let objects = [claim.at.clone(), holder.pod.reference()];
    case.on_trial(growing.trial, &objects, case.grown(&growing, growth)).await?;
    growth.await_room(case, &holder).await?;

    let mut reader = case.probe(&claim).get();
    reader.node = Some(holder.node().to_owned());
    case.cleanup.delete(&holder.pod.reference()).await?;
    let after = case.run(&reader).await?;
    data.check(&after, &claim, "what was written before it grew")?;
    Ok(format!("grew from {} to {} while mounted", growth.from, growth.to))
}
