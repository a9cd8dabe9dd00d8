//! Pods that use one volume at the same time.

use pvcheck_model::stop::Result;
use pvcheck_model::variant::Capability;

use super::Scenario;
use crate::context::{AccessMode, CaseContext, Claim, Data};
use crate::need::{MOUNT, Need};
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "shared-access",
    proves: "Pods that share a ReadWriteMany claim see each other's writes, across nodes where \
        there are several",
    needs: &[Need::Has(Capability::SharedAccess), MOUNT],
    shows: Some(Capability::SharedAccess),
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let trial = case.trying(Capability::SharedAccess);
    let claim = Claim { access: AccessMode::ReadWriteMany, trial, ..case.claim("shared") };
    let claim = case.create(claim).await?;
    let (data, holder) = case.hold(&claim).await?;
    let volume = case.bound(&claim).await?;
    let elsewhere = case.another_node(&claim, &volume, holder.node());
    if elsewhere.is_none() {
        case.skip_check("access across nodes: only one node can use the volume");
    }

    case.step("reading and answering from a second pod");
    let answer = Data::random();
    let mut second = case.probe(&claim).get().put(&answer);
    second.node = Some(elsewhere.unwrap_or(holder.node()).to_owned());
    data.check(&case.run(&second).await?, &claim, "what a pod that still runs wrote")?;

    let mut third = case.probe(&claim).get();
    third.node = Some(holder.node().to_owned());
    answer.check(&case.run(&third).await?, &claim, "what the second pod wrote")?;
    let place = if elsewhere.is_some() { "two nodes" } else { "one node" };
    Ok(format!("pods on {place} saw each other's writes"))
}
