//! The upgrade phase, and the phase that runs the scenarios.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Pod;
use pvcheck_kube::Waiter;
use pvcheck_model::evidence::AuditRecord;
use pvcheck_model::finding::Finding;
use pvcheck_model::object::{Object, ObjectRef};
use pvcheck_model::stop::Stop;
use pvcheck_observe::Observer;
use pvcheck_suites::{Case, Evidence, Schedule, Subject, SuiteOptions, SuiteRunner};
use tokio::sync::watch;

use super::context::{CellContext, skip_scenarios};
use super::discover::Discovery;
use super::install;
use super::verdict::{CaseResult, is_worth_retrying};

/// The deadline of each of a scenario's waits, unless the user sets one.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// More cases at once only make each wait on a small node longer.
const CASES_AT_ONCE: usize = 8;

/// Runs the scenarios of one cell.
pub struct Suite<'a> {
    context: &'a CellContext<'a>,
    runner: SuiteRunner,
}

/// A cell on which the release under test is installed, or failed to be.
pub struct Upgraded {
    pub installed: Vec<Object>,
    /// The results of the cases that ran around the upgrade.
    pub results: Vec<CaseResult>,
    /// The cases that are still to run.
    pub remaining: Vec<Case>,
}

impl<'a> Suite<'a> {
    pub fn new(context: &'a CellContext<'a>) -> Self {
        let CellContext { cell, observed, .. } = context;
        let timeout = cell.variant.timeout.map_or(DEFAULT_TIMEOUT, |span| span.0);
        let waiter = Waiter { timeout, cancel: context.stop.clone(), ..observed.waiter.clone() };
        let options = SuiteOptions {
            prefix: observed.prefix.clone(),
            throwaway: cell.is_throwaway(),
            keep: context.options.keep,
        };
        let evidence = Arc::new(Observed(observed.observer.clone()));
        Self {
            context,
            runner: SuiteRunner::new(waiter, evidence, context.recorder.clone(), options),
        }
    }

    /// Installs the release under test over the previous one, where that is what is `installed`.
    pub async fn upgrade(
        &self,
        mut subject: Subject,
        installed: Vec<Object>,
        discovery: &Discovery<'_>,
    ) -> Upgraded {
        let context @ CellContext { cell, recorder, .. } = self.context;
        subject.can_upgrade = context.prepared.releases.previous.is_some();
        let mut cases = pvcheck_suites::plan(&subject, &cell.scenarios);
        if !subject.can_upgrade {
            return Upgraded { installed, results: Vec::new(), remaining: cases };
        }
        cases.retain(|case| case.schedule == Schedule::AroundUpgrade);
        let started = futures::future::join_all(cases.iter().map(|it| self.runner.start(it))).await;
        let (installed, upgraded) = install::under_test(context, &installed).await;
        context.observed.observer.install_finished();
        let mut results = Vec::new();
        for case in started {
            let record = self.until_refused(self.runner.finish(case, upgraded.clone())).await;
            results.push(context.report(context.result(record).await));
        }
        let subject = async {
            upgraded?;
            discovery.subject(&installed).await
        };
        let mut remaining = Vec::new();
        match subject.await {
            Ok(subject) => remaining = pvcheck_suites::plan(&subject, &cell.scenarios),
            Err(stop) => {
                results.push(install::conclude(context, Err(stop)).await);
                results.extend(skip_scenarios(
                    cell,
                    recorder,
                    &results,
                    "the upgrade did not install",
                ));
            }
        }
        remaining.retain(|case| cases.iter().all(|done| done.scenario != case.scenario));
        Upgraded { installed, results, remaining }
    }

    /// Runs the shared cases side by side and then the others in turn, and removes what they left.
    pub async fn run(&self, cases: &[Case]) -> Vec<CaseResult> {
        let (alone, shared): (Vec<_>, Vec<_>) =
            cases.iter().partition(|it| it.schedule == Schedule::Alone);
        let all = async {
            let attempts = futures::stream::iter(shared).map(|case| self.attempt(case));
            let mut results: Vec<_> = attempts.buffer_unordered(CASES_AT_ONCE).collect().await;
            for case in alone {
                results.push(self.attempt(case).await);
            }
            results
        };
        let mut results = self.until_refused(all).await;
        results.sort_by_cached_key(|result| {
            cases.iter().position(|case| case.name == result.record.name)
        });
        let throwaway = self.context.cell.is_throwaway();
        if !(throwaway && self.context.stop.is_cancelled()) {
            for leftover in self.runner.clean_up().await.iter().filter(|_| !throwaway) {
                self.context.recorder.note(leftover);
            }
        }
        results
    }

    /// Does `work`. With `--fail-fast`, the scenarios are told to stop once `no-forbidden` is bound
    /// to fail.
    async fn until_refused<T>(&self, work: impl Future<Output = T>) -> T {
        let CellContext { cell, options, observed, stop, .. } = self.context;
        let is_wanted = options.stop_at_refusal && cell.variant.expected_failures.is_empty();
        let refused = observed.observer.until(|state| state.diagnosis.is_refused().then_some(()));
        let mut work = std::pin::pin!(work);
        tokio::select! {
            done = &mut work => return done,
            Ok(()) = refused, if is_wanted => stop.cancel(),
        }
        work.await
    }

    async fn attempt(&self, case: &Case) -> CaseResult {
        let context = self.context;
        let nothing_binds =
            context.observed.observer.ask(|it| it.bind_timed_out && !it.any_claim_bound);
        if case.foregone().is_none() && nothing_binds.await {
            let skipped =
                Stop::skipped("no claim has bound, so it would only wait as the others did");
            return context.report(case.record(Err(skipped)).into());
        }
        let mut failed_attempts = Vec::new();
        loop {
            let mut result = context.result(self.runner.run(case).await).await;
            let judged = context.judged(&result);
            if failed_attempts.len() >= context.options.retries
                || context.stop.is_cancelled()
                || !is_worth_retrying(&judged)
            {
                result.record.failed_attempts = failed_attempts;
                return context.report(result);
            }
            context
                .recorder
                .step(Some(&case.name), &format!("trying again after: {}", judged.message));
            failed_attempts.push(judged.message);
        }
    }
}

/// Answers the scenarios' questions from the observer.
struct Observed(Arc<Observer>);

impl Evidence for Observed {
    fn finding<'a>(
        &'a self,
        wanted: &'a (dyn Fn(&Finding) -> bool + Sync),
    ) -> BoxFuture<'a, Finding> {
        Box::pin(self.0.finding(wanted))
    }

    fn expect_refusal(&self, object: &ObjectRef) {
        self.0.expect_refusal(object.clone());
    }

    fn lock_writes(&self) -> Option<watch::Receiver<Vec<AuditRecord>>> {
        self.0.lock_writes()
    }

    fn pods(&self) -> BoxFuture<'_, Vec<Arc<Pod>>> {
        Box::pin(self.0.ask(|state| state.owned()))
    }
}
