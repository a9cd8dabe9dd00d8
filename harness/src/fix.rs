//! `--fix`: mends what the findings allow and runs the cell again, until a fresh install passes.
//!
//! One denial hides the next, so it takes rounds. Each is a new cluster, which makes the round that
//! passes the proof.

use std::sync::Arc;

use pvcheck_diagnosis::iam::{self, Mended};
use pvcheck_diagnosis::repair::{Repairs, unified_diff};
use pvcheck_host::{Job, blocking};
use pvcheck_install::{RenderContext, Services, patch_sources};
use pvcheck_model::error::{Error, Result};
use pvcheck_model::event::Event;
use pvcheck_model::finding::Finding;
use pvcheck_model::object::Object;
use pvcheck_model::record::{CellRecord, Exit, Repair, Status};

use crate::aws;
use crate::plan::Cell;
use crate::runner::{CellRun, Options, Runner};

/// A bound for denials that never end, as on names that change with each install.
const MOST_ROUNDS: usize = 30;

/// Refuses cells whose cluster pvcheck may not install into again and again.
pub fn check(cells: &[Cell]) -> Result<()> {
    match cells.iter().find(|cell| !cell.is_throwaway()) {
        Some(cell) => Err(Error::Usage(format!(
            "--fix does not run on an existing cluster, and {} is on one; use --cluster local, \
             kind or k3d",
            cell.id
        ))),
        None => Ok(()),
    }
}

/// The repair of a cell that failed, whose notes say how to apply it. Any other cell has none.
pub async fn repair(
    runner: &Runner,
    cell: &Cell,
    failed: &mut CellRun,
    retries: usize,
) -> Option<Repair> {
    if failed.record.exit() != Exit::Failed {
        return None;
    }
    let mut change = Change::of(&failed.installed);
    let mut last = failed.record.clone();
    let mut round = 0;
    let (verified, message) = loop {
        let why = reason(&last);
        match last.exit() {
            Exit::Passed => break (true, "a fresh install with this change passed".to_owned()),
            _ if runner.cancel.is_cancelled() => break (false, "interrupted".to_owned()),
            Exit::Failed if round == MOST_ROUNDS => {
                break (false, format!("it still fails after {round} rounds: {why}"));
            }
            Exit::Failed => {}
            _ => break (false, format!("the run with this change gave no verdict: {why}")),
        }
        let steps = if cell.installs() { change.mend(&last.findings) } else { Vec::new() };
        if steps.is_empty() {
            let what = if round == 0 { "this failure" } else { "what still fails" };
            break (false, format!("--fix has no change for {what}: {why}"));
        }
        round += 1;
        for step in steps {
            let text = format!("fix {round}: {step}");
            runner.events.send(Event::Step { cell: cell.id.clone(), case: None, text });
        }
        let so_far = change.clone();
        let edit = Arc::new(move |objects: &mut _| so_far.apply(objects));
        let round = Some(format!("fix {round}"));
        let options =
            Options { retries, fail_fast: true, edit: Some(edit), round, ..Options::default() };
        last = runner.run(cell, &options).await.record;
    };
    let patch = patch(runner, cell, &change.objects).await;
    failed.record.notes.extend(patch.as_ref().map(|patch| match patch {
        Ok(_) => "`git apply` makes the change in your own files, from fix.patch.".to_owned(),
        Err(why) => format!("There is no fix.patch, since {why}. The diff shows the change."),
    }));
    Some(Repair { verified, message, patch: patch.and_then(Result::ok), ..change.describe(cell) })
}

/// The patch of the user's files, or why there is none, where any object has changed.
async fn patch(runner: &Runner, cell: &Cell, repairs: &Repairs) -> Option<Result<String, String>> {
    let changes = Vec::from_iter(repairs.pairs().map(|(old, new)| (old.cloned(), new.clone())));
    let package = cell.variant.package().filter(|_| !changes.is_empty())?.clone();
    let (tools, cluster) = (runner.tools.clone(), cell.cluster.clone());
    let written = blocking(move || {
        let version = cluster.resolve(&tools, &Job::default())?.kubernetes();
        let (kubernetes, services) = (Some(&version), &Services::pending());
        let context = RenderContext { tools: &tools, kubernetes, services };
        Ok(patch_sources(&package, &changes, &context, &Job::default()))
    });
    Some(written.await.unwrap_or_else(|error: Error| Err(error.to_string())))
}

/// All that has been changed so far, in the variant's objects and in its IAM policy.
#[derive(Clone)]
struct Change {
    objects: Repairs,
    /// The policy that the EC2 model started with, where there is one.
    given_policy: Option<String>,
    policy: Option<Mended>,
}

impl Change {
    fn of(installed: &[Object]) -> Self {
        let given_policy = aws::policy_in(installed).map(str::to_owned);
        Self { objects: Repairs::new(installed.to_vec()), given_policy, policy: None }
    }

    /// Mends what it can of the findings, and returns the new changes.
    fn mend(&mut self, findings: &[Finding]) -> Vec<String> {
        let known = self.objects.changes().len();
        self.objects.mend(findings);
        let mut steps = self.objects.changes()[known..].to_vec();
        let policy =
            self.policy.as_ref().map(|mended| &mended.policy).or(self.given_policy.as_ref());
        if let Some(mut next) = policy.and_then(|policy| iam::mend(policy, findings)) {
            steps.extend(next.changes.iter().cloned());
            if let Some(earlier) = self.policy.take() {
                next.before = earlier.before;
                next.changes.splice(0..0, earlier.changes);
            }
            self.policy = Some(next);
        }
        steps
    }

    fn apply(&self, objects: &mut Vec<Object>) {
        self.objects.apply(objects);
        if let Some(mended) = &self.policy {
            aws::set_policy(objects, &mended.policy);
        }
    }

    fn describe(self, cell: &Cell) -> Repair {
        let (mut changes, mut diff) = (self.objects.changes().to_vec(), self.objects.diff());
        if let Some(Mended { policy, before, changes: statements }) = &self.policy {
            let file = cell
                .variant
                .iam_policy
                .as_deref()
                .map(pvcheck_model::input::shown)
                .unwrap_or_default();
            diff += &unified_diff((&file, before), ("fix-policy.json", policy));
            changes.extend_from_slice(statements);
        }
        Repair {
            changes,
            diff,
            manifest: self.objects.manifest(),
            policy: self.policy.map(|mended| mended.policy),
            ..Repair::default()
        }
    }
}

/// The message of the first case that kept the cell from passing.
fn reason(record: &CellRecord) -> &str {
    let mut cases = record.cases.iter();
    let at_fault = cases.find(|case| {
        case.fails_run() || matches!(case.status, Status::Error | Status::Misconfigured)
    });
    at_fault.map_or("no scenario ran", |case| &case.message)
}
