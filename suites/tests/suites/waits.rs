use k8s_openapi::api::core::v1::Pod;
use pvcheck_kube::{Goal, Progress};
use pvcheck_model::finding::Finding;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::record::Status;
use pvcheck_model::stop::Stop;
use pvcheck_model::wait::Stage as Step;
use serde_json::{Value, json};

use crate::stage::{FakeEvidence, Fixture, SHORT};

fn pod(phase: &str) -> Value {
    json!({"metadata": {"namespace": "a", "name": "p"}, "status": {"phase": phase}})
}

fn finding(message: &str) -> Finding {
    Finding { message: message.into(), ..Finding::default() }
}

fn stage(evidence: FakeEvidence) -> Fixture {
    let stage = Fixture::new(evidence);
    stage.server.state().put("pods", pod("Pending"));
    stage
}

async fn wait(stage: &Fixture, condition: fn(Option<&Pod>) -> Progress) -> Result<(), Stop> {
    let goal = Goal::new(Step::Mount, &Pod::at("a", "p"), "to run");
    stage.waiter.change(goal, condition).await
}

fn running(pod: Option<&Pod>) -> Progress {
    pod.map_or_else(Progress::absent, |pod| Progress::when(pod.phase() == "Running", pod))
}

fn absent(pod: Option<&Pod>) -> Progress {
    pod.map_or(Progress::Done, |_| Progress::Pending("there".into()))
}

#[tokio::test]
async fn a_deadline_says_what_was_awaited_and_what_was_last_seen() {
    let mut stage = stage(FakeEvidence::default());
    stage.waiter.list::<Pod>().await.unwrap();
    stage.waiter.timeout = SHORT;
    let stop = wait(&stage, running).await.unwrap_err();
    assert_eq!(stop.status, Status::Failed);
    assert_eq!(stop.message, "timed out after 500ms waiting for Pod a/p to run: it is Pending");
    assert!(stop.details.starts_with("Awaited: Pod a/p to run\nLast seen: it is Pending"));
}

#[tokio::test]
async fn a_deadline_still_reports_the_findings() {
    let findings = vec![finding("the likeliest"), finding("another")];
    let mut stage = stage(FakeEvidence { findings: findings.clone(), ..FakeEvidence::default() });
    stage.waiter.list::<Pod>().await.unwrap();
    stage.waiter.timeout = SHORT;
    let stop = wait(&stage, running).await.unwrap_err();
    assert_eq!((&*stop.message, stop.findings), ("the likeliest", findings));
}

#[tokio::test]
async fn a_blocking_finding_ends_the_wait_with_its_message() {
    let stage =
        stage(FakeEvidence { blocker: Some(finding("refused")), ..FakeEvidence::default() });
    let stop = wait(&stage, running).await.unwrap_err();
    assert_eq!((stop.status, &*stop.message), (Status::Failed, "refused"));
    assert!(
        stop.details.contains("Awaited: Pod a/p to run") && !stop.details.contains("timed out")
    );
}

#[tokio::test]
async fn a_deletion_that_a_broken_watch_missed_is_still_seen() {
    let stage = stage(FakeEvidence::default());
    stage.server.state().put("pods", pod("Running"));
    wait(&stage, running).await.unwrap();
    while stage.requests("GET pods").len() < 2 {
        tokio::task::yield_now().await;
    }
    stage.server.state().expire_watches();
    stage.server.state().remove("pods", &pod(""));
    wait(&stage, absent).await.unwrap();
}

#[tokio::test]
async fn a_kind_that_cannot_be_listed_is_an_error_and_not_an_empty_list() {
    let mut stage = stage(FakeEvidence::default());
    stage.server.state().failing.push("GET pods");
    stage.waiter.timeout = SHORT;
    let stop = wait(&stage, absent).await.unwrap_err();
    assert!(stop.status == Status::Error && stop.message.contains("pods"), "{stop:?}");
}

#[tokio::test]
async fn a_deadline_on_a_dead_api_server_is_an_error() {
    let mut stage = stage(FakeEvidence::default());
    stage.waiter.list::<Pod>().await.unwrap();
    stage.server.state().failing.push("GET namespaces");
    stage.waiter.timeout = SHORT;
    assert_eq!(wait(&stage, running).await.unwrap_err().status, Status::Error);
}

#[tokio::test]
async fn cancellation_ends_a_wait_without_a_verdict() {
    let stage = stage(FakeEvidence::default());
    stage.waiter.cancel.cancel();
    let stop = wait(&stage, running).await.unwrap_err();
    assert_eq!((stop.status, &*stop.message), (Status::Error, "interrupted"));
}
