//! Puts the cells of a `pvcheck.yaml` under `cargo test` and nextest.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use libtest_mimic::{Arguments, Failed, Trial};
use pvcheck_model::error::Result;
use pvcheck_model::record::{Exit, RunRecord, Status};

use crate::cli;
use crate::commands::run::{RunFlags, run_cells};
use crate::config::{Selection, VariantFlags};
use crate::plan::{self, Cell, Plan};

/// Runs each cell of the `pvcheck.yaml` at `config` as one test, named `VARIANT.CLUSTER`.
///
/// Call it as the whole `main` of a test target that has `harness = false`. It takes the usual
/// arguments of a test program, and listing the tests starts no cluster. A cell's reports go to a
/// folder of its name in `$PVCHECK_OUT`, or else in `pvcheck-results`.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     pvcheck::test_main("tests/pvcheck.yaml")
/// }
/// ```
pub fn test_main(config: impl AsRef<Path>) -> ExitCode {
    // The node, the reference driver and Helm's post-renderer are this same program, run again.
    if cli::is_hidden_command() {
        return cli::main();
    }
    crate::trace::init(0);
    let mut arguments = Arguments::from_args();
    // Each test is a whole cluster, so one for each core would be too many.
    arguments.test_threads.get_or_insert(1);
    let variant =
        VariantFlags { config: Some(config.as_ref().to_owned()), ..VariantFlags::default() };
    match plan::make(&Selection { variant, ..Selection::default() }) {
        Ok(plan) => test_all(&arguments, plan, run_cells),
        Err(error) => crate::output::exit_code(Err(error)),
    }
}

type RunCells = fn(&Plan, &[Cell], &RunFlags) -> Result<(Exit, RunRecord)>;

/// Returns even after a signal, so that the plan's files are removed and running cells clean up.
fn test_all(arguments: &Arguments, plan: Plan, run_cells: RunCells) -> ExitCode {
    let (plan, signalled) = (Arc::new(plan), Arc::new(OnceLock::new()));
    let trial = |cell: &Cell| {
        let (plan, cell, signalled) = (plan.clone(), cell.clone(), signalled.clone());
        Trial::test(cell.id.to_string(), move || test(&plan, cell, run_cells, &signalled))
    };
    let conclusion = libtest_mimic::run(arguments, plan.cells.iter().map(trial).collect());
    signalled.get().map_or(conclusion.exit_code(), |exit| crate::output::exit_code(Ok(*exit)))
}

fn test(
    plan: &Plan,
    cell: Cell,
    run_cells: RunCells,
    signalled: &OnceLock<Exit>,
) -> Result<(), Failed> {
    // A run takes the signal in order to clean up, and the other tests must not start.
    if signalled.get().is_some() {
        return Err("not started, since an earlier test was interrupted".into());
    }
    let out = std::env::var_os("PVCHECK_OUT")
        .map_or_else(|| RunFlags::default().out, PathBuf::from)
        .join(cell.id.to_string());
    let (exit, run) =
        run_cells(plan, &[cell], &RunFlags { out: out.clone(), ..RunFlags::default() })?;
    match exit {
        Exit::Passed => Ok(()),
        Exit::HungUp | Exit::Interrupted | Exit::Terminated => {
            signalled.get_or_init(|| exit);
            Err("interrupted".into())
        }
        Exit::Failed | Exit::Usage | Exit::Harness => {
            let cases = run.cells.iter().flat_map(|cell| &cell.cases);
            let troubled = cases.filter(|case| {
                case.fails_run() || matches!(case.status, Status::Error | Status::Misconfigured)
            });
            let causes: String =
                troubled.map(|case| format!("{}: {}\n", case.name, case.message)).collect();
            let causes = if causes.is_empty() { "no storage scenario passed\n" } else { &causes };
            Err(format!(
                "{}The reports are in {}",
                pvcheck_reports::printable(causes),
                out.display()
            )
            .into())
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn a_signal_starts_no_more_cells_and_leaves_no_files() {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let targets = vec!["local-path".into(), "csi-reference".into()];
        let plan = plan::make(&Selection { targets, ..Selection::default() }).unwrap();
        let unpacked = PathBuf::from(&plan.cells[0].variant.package().unwrap().manifests[0]);
        assert!(unpacked.exists());
        let log = tempfile::NamedTempFile::new().unwrap();
        let logfile = Some(log.path().display().to_string());
        let arguments = Arguments { test_threads: Some(1), logfile, ..Arguments::default() };
        let exit = test_all(&arguments, plan, |_, _, _| {
            STARTED.fetch_add(1, Ordering::Relaxed);
            Ok((Exit::Interrupted, RunRecord::default()))
        });
        assert_eq!((exit, STARTED.load(Ordering::Relaxed)), (ExitCode::from(130), 1));
        assert!(!unpacked.exists());
    }
}
