//! What the phases of a cell have in common, and how each hands in the result of a case.

use std::collections::BTreeSet;
use std::sync::Arc;

use pvcheck_clusters::Cluster;
use pvcheck_model::finding::Finding;
use pvcheck_model::object::Object;
use pvcheck_model::record::{CaseRecord, Status};
use pvcheck_model::recorder::Recorder;
use pvcheck_model::stop::Stop;
use tokio_util::sync::CancellationToken;

use super::health;
use super::observe::Observed;
use super::prepare::Prepared;
use super::verdict::{CaseResult, judge_case};
use crate::plan::Cell;

/// A change to the variant's objects before they are installed.
pub type Edit = Arc<dyn Fn(&mut Vec<Object>) + Send + Sync>;

/// Answers refusals with the accounts, roles and bindings to put into the running cluster.
pub type Mend = Arc<dyn Fn(&[Finding]) -> Vec<Object> + Send + Sync>;

/// When a cell's cluster is handed back for another install, in place of being deleted.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Hold {
    #[default]
    Never,
    IfFailed,
    Always,
}

/// How to run a cell.
#[derive(Clone, Default)]
pub struct Options {
    pub keep: bool,
    pub hold: Hold,
    /// Whether other clusters of this run may need the same images.
    pub shares_images: bool,
    pub retries: usize,
    /// Whether the scenarios end at the first failure. `no-forbidden` still runs.
    pub fail_fast: bool,
    /// Whether the scenarios end once `no-forbidden` is bound to fail.
    pub stop_at_refusal: bool,
    /// The scenarios to run before all others.
    pub first: BTreeSet<String>,
    /// It ends the cell in silence, and leaves its cluster standing.
    pub superseded: CancellationToken,
    pub edit: Option<Edit>,
    pub mend: Option<Mend>,
    /// The name of a round of `--fix`, whose cases and findings are not reported.
    pub round: Option<String>,
}

/// A cell whose cluster is up and observed.
pub struct CellContext<'a> {
    pub cell: &'a Cell,
    pub options: &'a Options,
    pub recorder: &'a Recorder,
    pub prepared: Prepared,
    pub cluster: Arc<dyn Cluster>,
    pub observed: Observed,
    /// It ends the scenarios, and leaves the evidence running.
    pub stop: CancellationToken,
}

impl CellContext<'_> {
    /// Adds to a case's record the circumstances that decide who is to blame for it.
    pub async fn result(&self, mut record: CaseRecord) -> CaseResult {
        if !matches!(record.status, Status::Failed | Status::Error) {
            return record.into();
        }
        let observer = &self.observed.observer;
        let cluster_fault =
            health::fault(&self.cluster, &self.observed, self.cell.is_throwaway()).await;
        let (images, logs) =
            observer.ask(|state| (state.images.clone(), state.recent_logs())).await;
        record.logs = logs;
        CaseResult {
            record,
            cluster_fault,
            image_failures: self.prepared.image_failures(&images),
            cut_short: self.stop.is_cancelled() && observer.check().is_ok(),
        }
    }

    /// The case as it would be recorded if the cell ended now.
    pub fn judged(&self, result: &CaseResult) -> CaseRecord {
        judge_case(result, &self.cell.variant.expected_failures)
    }

    /// Shows how a case ended, and with `--fail-fast` ends the others if it failed.
    pub fn report(&self, result: CaseResult) -> CaseResult {
        let case = self.judged(&result);
        if self.options.fail_fast && case.fails_run() {
            self.stop.cancel();
        }
        self.recorder.case_finished(case);
        result
    }
}

/// Reports the selected scenarios that are not `done` as skipped, so that none vanishes from the
/// reports.
pub fn skip_scenarios(
    cell: &Cell,
    recorder: &Recorder,
    done: &[CaseResult],
    reason: &str,
) -> Vec<CaseResult> {
    let selected =
        cell.scenario_names().filter(|name| cell.selects(name) && !cell.variant.rbac_only);
    let left = selected.filter(|name| done.iter().all(|result| result.record.scenario != *name));
    let skipped = left.map(|name| CaseRecord::new(name, Err(Stop::skipped(reason))));
    skipped.inspect(|case| recorder.case_finished(case.clone())).map(CaseResult::from).collect()
}

/// The results so far, and a blank one for each scenario that is not among the `first`. A suite
/// that takes these as done runs the first ones alone.
pub fn others(cell: &Cell, first: &BTreeSet<String>, done: &[CaseResult]) -> Vec<CaseResult> {
    let later = cell.scenario_names().filter(|name| !first.contains(*name));
    let blanks = later.map(|name| CaseRecord::new(name, Err(Stop::skipped("it comes later"))));
    done.iter().cloned().chain(blanks.map(CaseResult::from)).collect()
}
