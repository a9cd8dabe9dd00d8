//! Mends roles in the running cluster as refusals come, so that the program's next try gets further.

use std::collections::BTreeSet;
use std::pin::pin;

use pvcheck_kube::{ApiError, Client};
use pvcheck_model::error::Result;
use pvcheck_model::object::Object;

use super::context::{CellContext, Mend};

/// Does `work`, and returns with its outcome the objects that were put in meanwhile.
pub async fn during<T>(
    context: &CellContext<'_>,
    work: impl Future<Output = T>,
) -> (T, Vec<Object>) {
    let (mut work, mut applied) = (pin!(work), Vec::new());
    let Some(mend) = &context.options.mend else { return (work.await, applied) };
    let done = tokio::select! {
        done = &mut work => done,
        // What is not mended here is mended by the next round.
        _ = answer_refusals(context, mend, &mut applied) => work.await,
    };
    (done, applied)
}

async fn answer_refusals(
    context: &CellContext<'_>,
    mend: &Mend,
    applied: &mut Vec<Object>,
) -> Result<()> {
    let mut answered = BTreeSet::new();
    loop {
        let known = answered.clone();
        let refusals = context.observed.observer.until(move |state| {
            // Until then a refusal may heal by itself, or be the previous release's.
            let refusals = state.diagnosis.is_refused().then(|| state.diagnosis.forbidden())?;
            refusals.iter().any(|it| !known.contains(&it.message)).then_some(refusals)
        });
        let refusals = refusals.await?;
        for object in mend(&refusals) {
            applied.push(object.clone());
            put(context.observed.waiter.watches.client(), &object).await?;
        }
        answered.extend(refusals.into_iter().map(|refusal| refusal.message));
    }
}

async fn put(client: &Client, object: &Object) -> Result<(), ApiError> {
    let (served, at) = (client.discover(object.api_version()).await?, object.reference());
    let Some(kind) = served.iter().find(|kind| kind.api.kind == at.kind) else { return Ok(()) };
    match client.create(kind, &at, object.value.clone()).await {
        Err(error) if error.is(409) => client.patch_untyped(kind, &at, object.value.clone()).await,
        created => created,
    }
    .map(drop)
}
