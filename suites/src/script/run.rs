//! Running a user's scenario, with the steps that the built-in ones are made of.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use pvcheck_kube::{Goal, Progress, Resource};
use pvcheck_model::expected::Expected;
use pvcheck_model::finding::Finding;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::k8s::{Untyped, VolumeSnapshot};
use pvcheck_model::object::{Object, ObjectRef};
use pvcheck_model::stop::{Result, Stop};
use pvcheck_model::units::Span;
use pvcheck_model::wait::{Stage, Wait};
use serde_json::{Value, json};

use super::Script;
use super::format::{Awaited, Step};
use crate::context::{CaseContext, Claim, Data, Snapshot};
use crate::subject::Class;

impl Script {
    pub(crate) async fn run(&self, case: &CaseContext) -> Result<String> {
        case.open().await?;
        let mut made = Made::default();
        for (step, number) in self.0.steps.iter().zip(1..) {
            made.perform(case, step).await.map_err(|stop| Stop {
                details: format!("At step {number}.\n{}", stop.details).trim_end().to_owned(),
                ..stop
            })?;
        }
        let steps = self.0.steps.len();
        Ok(self.0.description.clone().unwrap_or_else(|| format!("{steps} steps passed")))
    }
}

/// What the steps so far have made, by the names that the file gives them.
#[derive(Default)]
struct Made {
    claims: HashMap<String, Claim>,
    snapshots: HashMap<String, Snapshot>,
    data: HashMap<String, Data>,
    applied: HashMap<(String, String), (Resource, ObjectRef)>,
}

// Indexing cannot fail here: loading has checked that an earlier step made each thing.
impl Made {
    async fn perform(&mut self, case: &CaseContext, step: &Step) -> Result<()> {
        match step {
            Step::Apply { objects, .. } => {
                for object in objects {
                    let key = (object.kind().to_owned(), object.name().to_owned());
                    self.applied.insert(key, apply(case, object).await?);
                }
            }
            Step::Claim { name, size, class, access_mode, block } => {
                let mut claim = Claim { access: *access_mode, block: *block, ..case.claim(name) };
                claim.size = size.unwrap_or(claim.size);
                if let Some(class) = class {
                    claim.class = class_named(case, class).await?;
                }
                self.claims.insert(name.clone(), case.create(claim).await?);
            }
            Step::Bind { claim } => drop(case.bind(&self.claims[claim]).await?),
            Step::Write { claim, data } => {
                self.data.insert(data.clone(), case.overwrite(&self.claims[claim]).await?);
            }
            Step::Read { claim, data } => {
                let origin = format!("the data `{data}`");
                case.read(&self.claims[claim], &self.data[data], &origin).await?;
            }
            Step::Snapshot { name, claim } => {
                let claim = &self.claims[claim];
                case.bind(claim).await?;
                let snapshot = case.snapshot(name, claim, case.snapshot_class(claim)?).await?;
                self.snapshots.insert(name.clone(), snapshot);
            }
            Step::Restore { name, snapshot, size } => {
                let mut claim = self.snapshots[snapshot].restored_as(name);
                claim.size = size.unwrap_or(claim.size);
                self.claims.insert(name.clone(), case.create(claim).await?);
            }
            Step::Delete { kind, name } => self.delete(case, kind, name).await?,
            Step::Wait(awaited) => wait(case, awaited).await?,
            Step::ExpectFinding(expected) => {
                expect(case, expected, self.claims.values().collect()).await?;
            }
        }
        Ok(())
    }

    async fn delete(&mut self, case: &CaseContext, kind: &str, name: &str) -> Result<()> {
        if let Some((resource, at)) = self.applied.remove(&(kind.to_owned(), name.to_owned())) {
            return remove(case, &resource, &at).await;
        }
        if kind == VolumeSnapshot::KIND {
            return case.delete_snapshot(&self.snapshots[name]).await;
        }
        let Some(claim) = self.claims.remove(name) else { return Ok(()) };
        match case.client().get::<PersistentVolumeClaim>(&claim.at).await? {
            Some(now) if now.phase() == "Bound" => case.delete(&claim).await,
            _ => remove(case, &Resource::of::<PersistentVolumeClaim>(), &claim.at).await,
        }
    }
}

async fn served(case: &CaseContext, api_version: &str, kind: &str) -> Result<Resource> {
    let mut served = case.client().discover(api_version).await?.into_iter();
    served.find(|resource| resource.api.kind == kind).ok_or_else(|| {
        Stop::misconfigured(format!("the cluster does not serve {kind} in {api_version}"))
    })
}

/// Only ever creates: changing an object that is already there could not be undone.
async fn apply(case: &CaseContext, object: &Object) -> Result<(Resource, ObjectRef)> {
    let resource = served(case, object.api_version(), object.kind()).await?;
    let at = resource.at(object.namespace().unwrap_or(&case.namespace), object.name());
    case.step(&format!("creating {at}"));
    match case.cleanup.create(&resource, &at, object.value.clone()).await {
        Ok(_) => Ok((resource, at)),
        Err(error) if matches!(error.code, Some(400 | 404 | 409 | 422)) => {
            Err(Stop::misconfigured(error.to_string()))
        }
        Err(error) => Err(error.into()),
    }
}

async fn remove(case: &CaseContext, resource: &Resource, at: &ObjectRef) -> Result<()> {
    case.step(&format!("deleting {at}"));
    let uid = case.cleanup.delete(at).await?.unwrap_or_default();
    let store = case.waiter().watches.single(resource, at);
    let goal = Goal::new(Stage::Other, at, "to be deleted");
    case.waiter().object_in(&store, goal, &|now| Progress::deleted(now, &uid)).await.map(drop)
}

/// A class that does not exist is still asked for, since a scenario may expect that finding.
async fn class_named(case: &CaseContext, name: &str) -> Result<Class> {
    let found = case.client().get::<StorageClass>(&StorageClass::named(name)).await?;
    let metadata = ObjectMeta { name: Some(name.to_owned()), ..Default::default() };
    Ok(Arc::new(found.unwrap_or(StorageClass { metadata, ..Default::default() })))
}

async fn wait(case: &CaseContext, awaited: &Awaited) -> Result<()> {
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
async fn expect(case: &CaseContext, expected: &Expected, claims: Vec<&Claim>) -> Result<()> {
    let (waiter, kind) = (case.waiter(), expected.kind);
    case.step(&format!("waiting for a finding of kind {kind}"));
    let store = waiter.watches.store::<PersistentVolumeClaim>();
    let is_unbound = |at: &ObjectRef| store.get(at).is_none_or(|now| now.phase() != "Bound");
    let since = Timestamp::now();
    let waits: Vec<_> = claims
        .iter()
        .filter(|claim| is_unbound(&claim.at))
        .map(|claim| Wait { stage: claim.stage(), objects: vec![claim.at.clone()], since })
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
