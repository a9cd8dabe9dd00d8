//! What the evidence says about a wait.

use std::time::Duration;

use futures::future::BoxFuture;
use pvcheck_kube::Diagnoser;
use pvcheck_model::finding::Finding;
use pvcheck_model::wait::{Stage, Wait};

use crate::Observer;

/// Some causes show only as time passes with no evidence, so a wait is also judged by the clock.
const RECHECK: Duration = Duration::from_millis(250);
/// How long the last records of a wait that ran out may take to arrive.
const LAST_RECORDS: Duration = Duration::from_secs(2);

impl Diagnoser for Observer {
    fn blocked<'a>(&'a self, wait: &'a Wait) -> BoxFuture<'a, Finding> {
        Box::pin(async move {
            let mut recheck = tokio::time::interval(RECHECK);
            recheck.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                recheck.tick().await;
                let (wait, now) = (self.by_cluster_clock(wait), self.now());
                for blocker in self.ask(move |state| state.diagnosis.blocker(&wait, now)).await {
                    // A refusal may have healed since, as when an operator grants its own rules.
                    match &blocker.confirm {
                        Some(request)
                            if !matches!(self.settings.client.allows(request).await, Ok(false)) => {
                        }
                        _ => return blocker.finding,
                    }
                }
            }
        })
    }

    fn explain<'a>(&'a self, wait: &'a Wait) -> BoxFuture<'a, Vec<Finding>> {
        Box::pin(async move {
            // A log that has stopped is reported by `no-forbidden`.
            let _ = tokio::time::timeout(LAST_RECORDS, self.catch_up_with_audit()).await;
            let (wait, now) = (self.by_cluster_clock(wait), self.now());
            self.ask(move |state| {
                state.bind_timed_out |= wait.stage == Stage::Bind;
                state.diagnosis.explain(&wait, now)
            })
            .await
        })
    }
}

impl Observer {
    /// Resolves with the first finding, past or future, that is `wanted`.
    pub async fn finding(&self, wanted: &(dyn Fn(&Finding) -> bool + Sync)) -> Finding {
        let mut changed = self.changed.subscribe();
        loop {
            if let Some(finding) =
                self.ask(|state| state.diagnosis.findings()).await.into_iter().find(wanted)
            {
                return finding;
            }
            // The sender lives as long as the observer does.
            let _ = changed.changed().await;
        }
    }

    fn by_cluster_clock(&self, wait: &Wait) -> Wait {
        Wait { since: wait.since + self.settings.clock_skew, ..wait.clone() }
    }
}
