//! Runs one cell. It passes through each phase once, and each phase returns a value:
//!
//! ```text
//! prepare -> create a cluster -> observe -> install -> discover -> upgrade
//!         -> run the suite -> judge -> tear down
//! ```

mod class_health;
mod context;
mod discover;
mod evidence;
mod forbidden;
mod health;
mod install;
mod needed_images;
mod observe;
mod prepare;
mod substitutes;
mod suite;
mod teardown;
mod upgrade;
mod verdict;

use std::io::Write;
use std::sync::Arc;

use jiff::Timestamp;
use pvcheck_clusters::ProviderKind;
use pvcheck_host::Job;
use pvcheck_host::tools::Tools;
use pvcheck_model::error::Error;
use pvcheck_model::event::EventSink;
use pvcheck_model::object::Object;
use pvcheck_model::record::{CaseRecord, CellId, CellRecord, Exit, INSTALL, NO_FORBIDDEN, Status};
use pvcheck_model::recorder::{Recorded, Recorder};
use pvcheck_model::stop::Stop;
use pvcheck_model::sync::catch_panic;
use pvcheck_model::variant::Package;
use pvcheck_reports::OutFolder;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::context::CellContext;
pub use self::context::Options;
use self::discover::{Discovered, Discovery};
pub use self::needed_images::Need;
pub use self::prepare::list_images;
use self::verdict::{CaseResult, CellEvidence};
use crate::plan::Cell;
use crate::trace::CellTrace;

/// What all the cells of a run share.
#[derive(Clone)]
pub struct Runner {
    pub tools: Tools,
    pub events: EventSink,
    pub out: OutFolder,
    pub cancel: CancellationToken,
    pub snapshot_addon: Package,
}

#[derive(Default)]
pub struct CellRun {
    pub record: CellRecord,
    /// The variant's objects as they were installed, with their namespaces and after `edit`.
    pub installed: Vec<Object>,
}

impl Runner {
    /// Runs `cell`, and tries a failed install again on a new cluster. The caller announces its
    /// start and its end.
    pub async fn run(&self, cell: &Cell, options: &Options) -> CellRun {
        let mut failed_attempts = Vec::new();
        loop {
            let mut run = self.attempt(cell, options).await;
            let cases = &mut run.record.cases;
            let was_refused = cases
                .iter()
                .any(|case| case.scenario == NO_FORBIDDEN && case.status == Status::Failed);
            let Some(install) = cases.first_mut() else { return run };
            if failed_attempts.len() >= options.retries
                || options.keep
                || was_refused
                || self.cancel.is_cancelled()
                || !verdict::is_worth_retrying(install)
            {
                install.failed_attempts = failed_attempts;
                return run;
            }
            failed_attempts.push(install.message.clone());
        }
    }

    async fn attempt(&self, cell: &Cell, options: &Options) -> CellRun {
        let out = self.out.clone();
        let create_file =
            Arc::new(move |cell: &CellId, name: &str| out.create_evidence(cell, name));
        let recorder =
            Recorder::new(cell.id.clone(), options.round.clone(), self.events.clone(), create_file);
        cell.variant.stand_ins.iter().for_each(|stand_in| recorder.note(stand_in));
        let (started, (trace, span)) = (Timestamp::now(), CellTrace::start(cell.id.to_string()));

        let run = catch_panic(self.run_phases(cell, options, &recorder)).instrument(span).await;
        let mut run =
            run.unwrap_or_else(|bug| not_installed(cell, cell.cluster.kind(), bug, &recorder));

        if run.record.exit() != Exit::Passed {
            // The trace only helps to explain, so the verdict stands without it.
            let _ =
                recorder.file("trace.log").map(|mut file| file.write_all(trace.text().as_bytes()));
        }
        let Recorded { timeline, notes, lint, .. } = recorder.take();
        run.record = CellRecord {
            id: cell.id.clone(),
            started,
            seconds: recorder.seconds(),
            notes,
            lint,
            timeline,
            ..run.record
        };
        run
    }

    async fn run_phases(&self, cell: &Cell, options: &Options, recorder: &Recorder) -> CellRun {
        let halt = self.cancel.child_token();
        let job = Job::recorded_by(recorder, halt.clone());
        let prepared = match prepare::prepare(cell, &self.snapshot_addon, &self.tools, &job).await {
            Ok(prepared) => prepared,
            Err(error) => return not_installed(cell, cell.cluster.kind(), error, recorder),
        };
        prepared.releases.lint.iter().cloned().for_each(|finding| recorder.linted(finding));
        prepared.releases.notes().for_each(|note| recorder.note(note));
        let provider = prepared.cluster.kind();
        let cluster = match prepared.create_cluster(cell, recorder, &job).await {
            Ok(cluster) => cluster,
            Err(error) => return not_installed(cell, provider, error, recorder),
        };
        let mut run = match observe::start(cell, &cluster, recorder, &halt).await {
            Ok(observed) => {
                let stop = halt.child_token();
                test(&CellContext {
                    cell,
                    options,
                    recorder,
                    prepared,
                    cluster: cluster.clone(),
                    observed,
                    stop,
                })
                .await
            }
            Err(error) => not_installed(cell, provider, error, recorder),
        };
        if cell.variant.swap_driver.is_none()
            && cell.variant.iam_policy.is_none()
            && let Some(hint) = crate::swap::for_red_run(&run.record, &run.installed)
        {
            recorder.note(&hint);
        }
        let keep = options.keep && cell.is_throwaway();
        let export_logs = run.record.exit() != Exit::Passed && !self.cancel.is_cancelled();
        if let Err(error) = teardown::tear_down(cluster, recorder, keep, export_logs).await {
            let case = CaseRecord::new("teardown", Err(error.into()));
            recorder.case_finished(case.clone());
            run.record.cases.push(case);
        }
        run
    }
}

/// The phases that take place on an observed cluster.
async fn test(context: &CellContext<'_>) -> CellRun {
    let CellContext { cell, recorder, .. } = context;
    let discovery = Discovery::new(context);
    let first = discovery.discover(install::first_release(context).await).await;
    let suite = suite::Suite::new(context, &discovery);
    let (Discovered { installed, subject }, around_upgrade) =
        upgrade::upgrade(context, &discovery, &suite, first).await;
    let ready = subject.as_ref().map(drop).map_err(Stop::clone);
    let mut results = vec![install::conclude(context, ready.clone()).await];
    results.extend(around_upgrade.finish(&suite, ready).await);
    match subject {
        Ok(Some(subject)) if !cell.variant.rbac_only => {
            results.extend(suite.run(subject, &results).await)
        }
        Ok(_) => forbidden::watch_idle(context).await,
        Err(_) => {
            let reason = "the install did not pass";
            results.extend(context::skip_scenarios(cell, recorder, &results, reason));
        }
    }
    suite.clean_up().await;
    discovery.remove_made_classes().await;
    let release = context.prepared.releases.variant.as_ref();
    let flags = release.and_then(|release| release.substitutes.flags_case());
    results.extend(flags.map(|case| context.report(case.into())));
    results.push(forbidden::check(context).await);
    CellRun { record: judge(context, &results).await, installed }
}

/// Gives the verdict, and adds what the evidence shows of the cell as a whole.
async fn judge(context: &CellContext<'_>, results: &[CaseResult]) -> CellRecord {
    let CellContext { cell, recorder, observed, prepared, .. } = context;
    let summary = observed.observer.ask(|state| {
        let diagnosis = &state.diagnosis;
        (
            (diagnosis.findings(), diagnosis.workload_failures()),
            [diagnosis.previous_release_notes(), diagnosis.exit_notes()].concat(),
            diagnosis.permissions(),
            state.images.clone(),
            state.recent_logs(),
        )
    });
    let ((findings, workload_failures), notes, permissions, images, logs) = summary.await;
    notes.iter().for_each(|note| recorder.note(note));
    let expected = &cell.variant.expected_failures;
    let image_failures = prepared.image_failures(&images);
    let evidence = CellEvidence { findings, workload_failures, image_failures };
    let mut verdict = verdict::judge(results, evidence, expected);
    for case in &mut verdict.cases {
        if !results.iter().any(|result| verdict::judge_case(result, expected) == *case) {
            case.logs.clone_from(&logs);
            recorder.case_finished(case.clone());
        }
    }
    CellRecord {
        provider: prepared.cluster.kind().to_string(),
        kubernetes: Some(observed.kubernetes.clone()),
        rbac_only: cell.variant.rbac_only,
        cases: verdict.cases,
        findings: verdict.findings,
        images: prepared.image_records(&images),
        unused_loads: prepared.unused_loads(&images),
        permissions,
        ..CellRecord::default()
    }
}

/// The run of a cell that ended before anything was installed.
fn not_installed(
    cell: &Cell,
    provider: ProviderKind,
    error: Error,
    recorder: &Recorder,
) -> CellRun {
    let install =
        CaseRecord { seconds: recorder.seconds(), ..CaseRecord::new(INSTALL, Err(error.into())) };
    recorder.case_finished(install.clone());
    let skipped = context::skip_scenarios(cell, recorder, &[], "the install did not pass");
    let no_forbidden = CaseRecord::new(NO_FORBIDDEN, Err(Stop::skipped("nothing was installed")));
    recorder.case_finished(no_forbidden.clone());
    let cases = [install]
        .into_iter()
        .chain(skipped.into_iter().map(|it| it.record))
        .chain([no_forbidden])
        .collect();
    let (provider, rbac_only) = (provider.to_string(), cell.variant.rbac_only);
    CellRun {
        record: CellRecord { provider, rbac_only, cases, ..CellRecord::default() },
        installed: Vec::new(),
    }
}
