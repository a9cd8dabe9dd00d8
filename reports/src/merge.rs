//! Joins the records of a plan's shards into the record of one run.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use pvcheck_model::comparison::Comparison;
use pvcheck_model::loads;
use pvcheck_model::record::{CellId, RunRecord, Shard};

use crate::wording::some_of;

/// Why the parts are not one whole run.
#[derive(Debug, thiserror::Error)]
#[error("cannot merge: {0}")]
pub struct MergeError(String);

type Part = (PathBuf, RunRecord);

/// Joins every shard of one plan, or unsharded runs that share no cell. The paths are for messages.
pub fn merge(parts: Vec<(PathBuf, RunRecord)>) -> Result<RunRecord, MergeError> {
    let plan = whole_plan(&parts).map_err(MergeError)?;
    let interrupted = parts.iter().find_map(|(_, run)| run.interrupted);
    check_cells(&parts, &plan).map_err(MergeError)?;
    let comparison = joined_comparison(&parts).map_err(MergeError)?;

    let runs = || parts.iter().map(|(_, run)| run);
    let first = runs().min_by_key(|run| run.started);
    let first = first.ok_or_else(|| MergeError("no results were given".into()))?;
    let end =
        |run: &RunRecord| run.started.duration_since(first.started).as_secs_f64() + run.seconds;
    let mut merged = RunRecord {
        pvcheck_version: first.pvcheck_version.clone(),
        started: first.started,
        seconds: runs().map(end).fold(0.0, f64::max),
        interrupted,
        comparison,
        ..RunRecord::default()
    };
    merged.cells = parts.into_iter().flat_map(|(_, run)| run.cells).collect();
    let places: HashMap<_, _> = plan.iter().zip(0_usize..).collect();
    merged.cells.sort_by_cached_key(|cell| places.get(&cell.id).copied());
    // Runs without shards have judged their own loads.
    if !plan.is_empty() && interrupted.is_none() {
        loads::fail_unused(&mut merged.cells);
    }
    Ok(merged)
}

/// The plan that the shards split, once each is known to be there exactly once.
fn whole_plan(parts: &[Part]) -> Result<Vec<CellId>, String> {
    let Some((first, Shard { total, plan, .. })) =
        parts.iter().find_map(|(path, run)| Some((path.display(), run.shard.as_ref()?)))
    else {
        return Ok(Vec::new());
    };
    let mut seen = BTreeMap::new();
    for (path, run) in parts {
        let path = path.display();
        let Some(shard) = &run.shard else {
            return Err(format!("{first} is a shard, and {path} was run without --shard"));
        };
        let index = shard.index;
        if shard.total != *total {
            return Err(format!(
                "{first} is one of {total} shards, and {path} is one of {}",
                shard.total
            ));
        }
        if shard.plan != *plan {
            return Err(format!(
                "{first} and {path} are shards of different plans; give every shard the same \
                 targets and config"
            ));
        }
        if let Some(other) = seen.insert(index, path.to_string()) {
            return Err(format!(
                "shard {index}/{total} is doubled: it is in {other} and in {path}"
            ));
        }
    }
    let absent = (*total as usize).saturating_sub(seen.len());
    let missing = (1..=*total).filter(|index| !seen.contains_key(index));
    let missing: Vec<_> = missing.take(20).map(|index| format!("{index}/{total}")).collect();
    match &missing[..] {
        [] => Ok(plan.clone()),
        [shard] => Err(format!("shard {shard} is missing")),
        _ => Err(format!("{absent} shards are missing: {}", missing.join(", "))),
    }
}

fn check_cells(parts: &[Part], plan: &[CellId]) -> Result<(), String> {
    // Keyed by the displayed name, which is also the evidence folder's.
    let mut seen = HashMap::new();
    for (path, run) in parts {
        for cell in &run.cells {
            if let Some(other) = seen.insert(cell.id.to_string(), path) {
                let (other, path) = (other.display(), path.display());
                return Err(format!("cell {} is doubled: it is in {other} and in {path}", cell.id));
            }
        }
    }
    let missing: Vec<_> = plan.iter().filter(|id| !seen.contains_key(&id.to_string())).collect();
    // An interrupted shard lacks cells, but the merged run then has no verdict either.
    if missing.is_empty() || parts.iter().any(|(_, run)| run.interrupted.is_some()) {
        return Ok(());
    }
    Err(format!("cells of the plan are missing from every shard: {}", some_of(missing, 10)))
}

fn joined_comparison(parts: &[Part]) -> Result<Option<Comparison>, String> {
    let baseline = |(_, run): &Part| run.comparison.as_ref().map(|found| found.baseline_started);
    if let Some([a, b]) = parts.array_windows().find(|[a, b]| baseline(a) != baseline(b)) {
        return Err(format!(
            "{} and {} were not run with the same --baseline; give one to the merge",
            a.0.display(),
            b.0.display()
        ));
    }
    Ok(parts.iter().filter_map(|(_, run)| run.comparison.clone()).reduce(|mut whole, part| {
        whole.cases.extend(part.cases);
        whole.permissions.extend(part.permissions);
        whole
    }))
}
