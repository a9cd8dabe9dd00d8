//! The steps that only wait: for a state of any object, and for a finding.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use pvcheck_kube::{Goal, Progress};
use pvcheck_model::expected::Expected;
use pvcheck_model::finding::Finding;
use pvcheck_model::k8s::Untyped;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::ObjectRef;
use pvcheck_model::stop::{Result, Stop};
use pvcheck_model::units::Span;
use pvcheck_model::wait::{Stage, Wait};
use serde_json::{Value, json};

use super::applied::served;
use super::format::Awaited;
use crate::context::CaseContext;

pub(super) async fn wait(case: &CaseContext, awaited: &Awaited) -> Result<()> {
    let resource = served(case, &awaited.api_version, &awaited.kind).await?;
    let at = resource.at(awaited.namespace.as_deref().unwrap_or(&case.namespace), &awaited.name);
    let outcome = match (&awaited.condition, &awaited.field, &awaited.equals) {
        (Some(condition), ..) => format!("to be {condition}"),
        (_, Some(field), Some(value)) => format!("to have {value} at {field}"),
        _ => "to be gone".to_owned(),
    };
    let stage = match &*awaited.kind {
        _ if awaited.gone => Stage::Other,
        "PersistentVolumeClaim" if awaited.equals == Some(json!("Bound")) => Stage::Bind,
        "VolumeSnapshot" if awaited.equals == Some(json!(true)) => Stage::Snapshot,
        _ => Stage::Other,
    };
    let goal = Goal::new(stage, &at, &outcome);
    case.step(&format!("waiting for {}", goal.what));
    let store = case.waiter().watches.single(&resource, &at);
    case.waiter().object_in(&store, goal, &|now| progress(awaited, now)).await.map(drop)
}

fn progress(awaited: &Awaited, now: Option<&Untyped>) -> Progress {
    match (now, &awaited.condition, &awaited.field) {
        (None, ..) if awaited.gone => Progress::Done,
        (Some(object), _, Some(field)) => match object.fields.pointer(field) {
            value if value == awaited.equals.as_ref() => Progress::Done,
            // What was seen goes into the reports.
            Some(_) if object.kind() == "Secret" => {
                Progress::Pending("it has another value".into())
            }
            value => Progress::Pending(format!("it has {} there", value.unwrap_or(&Value::Null))),
        },
        (Some(object), condition, _) => Progress::when(
            condition.as_ref().is_some_and(|name| object.has_condition(name)),
            object,
        ),
        (None, ..) => Progress::absent(),
    }
}

/// Some findings, such as a missing class, are made only for a wait that they hold up. So the
/// diagnosis is also asked about each of the scenario's claims that is not bound.
pub(super) async fn expect(
    case: &CaseContext,
    expected: &Expected,
    claims: Vec<(ObjectRef, Stage)>,
) -> Result<()> {
    let (waiter, kind) = (case.waiter(), expected.kind);
    case.step(&format!("waiting for a finding of kind {kind}"));
    let store = waiter.watches.store::<PersistentVolumeClaim>();
    let is_unbound = |at: &ObjectRef| store.get(at).is_none_or(|now| now.phase() != "Bound");
    let since = Timestamp::now();
    let waits: Vec<_> = claims
        .into_iter()
        .filter(|(at, _)| is_unbound(at))
        .map(|(at, stage)| Wait { stage, objects: vec![at], since })
        .collect();

    let wanted = |finding: &Finding| expected.matches(finding);
    let mut findings: FuturesUnordered<_> =
        waits.iter().map(|wait| waiter.diagnoser.blocked(wait)).collect();
    findings.push(case.evidence().finding(&wanted));
    let mut seen = Vec::new();
    let appears = async {
        while let Some(finding) = findings.next().await.filter(|finding| !wanted(finding)) {
            seen.push(finding);
        }
    };
    if tokio::time::timeout(waiter.timeout, appears).await.is_ok() {
        return Ok(());
    }

    case.client().check_alive().await?;
    for wait in &waits {
        if is_unbound(&wait.objects[0]) {
            seen.extend(waiter.diagnoser.explain(wait).await);
        }
    }
    if seen.iter().any(wanted) {
        return Ok(());
    }
    seen.dedup();
    let message =
        format!("no matching finding of kind {kind} appeared in {}", Span(waiter.timeout));
    Err(Stop { findings: seen, ..Stop::failed(message) })
}
