//! Killing the provisioner while it works. This costs a second failover, so it is opt-in.

use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::{Result, Stop};

use super::{Scenario, When};
use crate::Schedule;
use crate::context::{CaseContext, HOW_TO_NAME, provisioning_pod};
use crate::need::Need;
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "provisioner-restart",
    proves: "Claims that are in flight when the provisioner is killed all bind, and leave no \
        volume behind",
    needs: &[Need::Disruption],
    schedule: Schedule::Alone,
    when: When::Named,
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

const CLAIMS: usize = 5;

async fn run(case: &CaseContext) -> Result<String> {
    // A first claim shows which pod provisions, so that the kill can follow the others at once.
    let first = case.request(case.claim("first")).await?;
    case.bound(&first).await?;
    let lock = case.find_lock().await?;
    let waiter = case.waiter();
    let pods = case.evidence().addressable_pods().await;
    let pod = provisioning_pod(&waiter.watches.events_about(&first.at), &pods)
        .or_else(|| lock.as_ref()?.named_pod(&pods))
        .filter(|pod| !pod.owners().is_empty())
        .ok_or_else(|| {
            Stop::skipped(format!(
                "no event or lock names a replaceable pod as the provisioner; {HOW_TO_NAME}"
            ))
        })?;

    let names: Vec<_> = (0..CLAIMS).map(|_| case.fresh_name("claim")).collect();
    let requests: Vec<_> = names.iter().map(|name| case.request(case.claim(name))).collect();
    let claims = try_join_all(requests).await?;
    case.taken_up(&claims[0]).await?;
    case.kill(&pod).await?;
    let store = waiter.watches.store::<PersistentVolumeClaim>();
    let is_pending = |at| store.get(at).is_none_or(|claim| !claim.is_bound());
    let in_flight = claims.iter().filter(|claim| is_pending(&claim.at)).count();
    if in_flight == 0 {
        case.skip_check("a restart in mid-flight: every claim was bound before the pod stopped");
    }

    let after = case.request(case.claim("after")).await?;
    let patient = waiter.extended(lock.map_or(Duration::ZERO, |lock| 2 * lock.lease));
    for claim in claims.iter().chain([&after]) {
        case.bound_within(claim, &patient).await?;
    }
    Ok(format!("every claim bound, {in_flight} of them in flight when {} stopped", pod.name()))
}
