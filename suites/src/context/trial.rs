//! Trying a capability that config says nothing of.
//!
//! A trial is an ordinary scenario whose waits for the special request are lenient: a refusal or
//! silence skips the case. Every check of the data stays as strict as ever.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use pvcheck_kube::{Waiter, trigger};
use pvcheck_model::evidence::ClusterEvent;
use pvcheck_model::object::ObjectRef;
use pvcheck_model::record::Status;
use pvcheck_model::stop::{Result, Stop};
use pvcheck_model::sync::lock;
use pvcheck_model::units::Span;
use pvcheck_model::variant::Capability;
use tokio::time::{Instant, sleep_until};

use super::CaseContext;
use crate::evidence::NoEvidence;
use crate::need::setting;

/// How long silence, or an error that may pass, is borne at least.
const LEAST_PATIENCE: Duration = Duration::from_secs(15);
/// On a slower backend it is this part of the usual deadline.
const PARTS_OF_DEADLINE: u32 = 8;
/// How a driver, a sidecar or a provisioner says that it never does what was asked.
const REFUSALS: [&str; 6] = [
    "code = invalidargument",
    "code = outofrange",
    "code = unimplemented",
    "not support",
    "unsupported",
    "only support",
];
/// The reasons of the events which show that a request is being worked on.
const UNDER_WAY: [&str; 4] = ["Provisioning", "Scheduled", "Resizing", "VolumeModify"];

/// What the events say of a request that has not succeeded yet.
#[derive(Debug, PartialEq)]
enum Answer {
    Silence,
    UnderWay,
    Error(String),
    Refusal(String),
}

impl Answer {
    fn of(events: &[ClusterEvent]) -> Self {
        let quote =
            |event: &ClusterEvent| Vec::from_iter(event.message.split_whitespace()).join(" ");
        // The scheduler complains of every claim that is not bound yet.
        let mut warnings = events.iter().filter(|it| it.warning && it.reason != "FailedScheduling");
        if let Some(refusal) = warnings.clone().rfind(|it| is_refusal(&it.message)) {
            Self::Refusal(quote(refusal))
        } else if let Some(error) = warnings.next_back() {
            Self::Error(quote(error))
        } else if events.iter().any(|it| UNDER_WAY.contains(&&*it.reason)) {
            Self::UnderWay
        } else {
            Self::Silence
        }
    }
}

pub(crate) fn is_refusal(error: &str) -> bool {
    let error = error.to_lowercase();
    REFUSALS.iter().any(|words| error.contains(words))
}

impl CaseContext {
    /// The capability, if it is only being tried.
    pub fn trying(&self, capability: Capability) -> Option<Capability> {
        (!self.subject.demands(capability)).then_some(capability)
    }

    /// Ends a case whose driver turns out to lack a capability, as a correct driver may.
    pub fn lacks(&self, capability: Capability, sign: &str) -> Stop {
        if self.subject.demands(capability) {
            return Stop::failed(format!(
                "config demands the `{capability}` capability, but {sign}"
            ));
        }
        lock(&self.suite.learned).refused.insert(self.case.clone());
        Stop::skipped(format!("{sign}; {} spares the trial", setting(capability, false)))
    }

    /// The waiter for a wait that is given to `on_trial`. It makes no finding of a refusal.
    pub fn waiter_for(&self, trial: Option<Capability>, usual: &Waiter) -> Waiter {
        match trial {
            Some(_) => Waiter { diagnoser: Arc::new(NoEvidence), ..usual.clone() },
            None => usual.clone(),
        }
    }

    /// Runs a wait for a request about `objects`. In a trial, the case is skipped if it fails.
    pub async fn on_trial<T>(
        &self,
        trial: Option<Capability>,
        objects: &[ObjectRef],
        wait: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(capability) = trial else { return wait.await };
        objects.iter().for_each(|object| self.evidence().expect_refusal(object));
        tokio::select! {
            biased;
            outcome = wait => outcome.map_err(|stop| match stop.status {
                Status::Failed => undecided(capability, &stop.message),
                _ => stop,
            }),
            stop = self.refusal_or_silence(capability, objects) => Err(stop),
        }
    }

    /// Never resolves while the request is being worked on without an error.
    async fn refusal_or_silence(&self, capability: Capability, objects: &[ObjectRef]) -> Stop {
        let Waiter { watches, timeout, .. } = self.waiter();
        let patience = LEAST_PATIENCE.max(*timeout / PARTS_OF_DEADLINE);
        let changes = objects.iter().map(|object| trigger(watches.subscribe(object)));
        let mut changes = stream::select_all(Vec::from_iter(changes));
        let (began, mut first_error) = (Instant::now(), None);
        loop {
            let events = Vec::from_iter(objects.iter().flat_map(|it| watches.events_about(it)));
            let setback = match Answer::of(&events) {
                Answer::Refusal(words) => {
                    return self
                        .lacks(capability, &format!("`{capability}` was refused ({words})"));
                }
                Answer::Error(words) => Some((
                    *first_error.get_or_insert_with(Instant::now),
                    format!("it failed for {} ({words})", Span(patience)),
                )),
                Answer::Silence => Some((began, format!("nothing answered in {}", Span(patience)))),
                Answer::UnderWay => None,
            };
            let given_up = async {
                let Some((since, seen)) = setback else { return pending().await };
                sleep_until(since + patience).await;
                undecided(capability, &seen)
            };
            tokio::select! {
                Some(()) = changes.next() => {}
                stop = given_up => return stop,
            }
        }
    }
}

fn undecided(capability: Capability, seen: &str) -> Stop {
    Stop::skipped(format!(
        "`{capability}` was tried, but {seen}; to wait for it and fail without it, set {}",
        setting(capability, true)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_that_rule_a_request_out_are_a_refusal() {
        let event = |reason: &str, message: &str| ClusterEvent {
            warning: reason.contains("Failed"),
            reason: reason.into(),
            message: message.into(),
            ..ClusterEvent::default()
        };
        let failure = |message| Answer::of(&[event("ProvisioningFailed", message)]);
        for words in ["rpc error: code = InvalidArgument desc = no", "it only supports folders"] {
            assert_eq!(failure(words), Answer::Refusal(words.into()));
        }
        for words in ["rpc error: code = Unavailable desc = later", "snapshot is not ready"] {
            assert_eq!(failure(words), Answer::Error(words.into()));
        }
        assert_eq!(Answer::of(&[event("Provisioning", "")]), Answer::UnderWay);
        let idle = [event("ExternalProvisioning", ""), event("FailedScheduling", "unbound")];
        assert_eq!(Answer::of(&idle), Answer::Silence);
    }
}
