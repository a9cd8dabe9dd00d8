//! `fix.patch`, `fix.yaml` and `fix-policy.json`.
//!
//! Where cells need different fixes, each cell's folder holds its own. The file at the top then
//! holds them all, unless they are patches of one file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pvcheck_model::record::{CellId, Repair, RunRecord};
use serde_json::{Value, json};

use crate::out_folder::cell_path;
use crate::view::grouped;
use crate::wording::{repair_state, some_of};

const PATCH: &str = "fix.patch";
const MANIFEST: &str = "fix.yaml";
const POLICY: &str = "fix-policy.json";

/// One fix's text, with the cells that arrived at it.
type Shared<'a> = (&'a str, Vec<(&'a CellId, &'a Repair)>);

/// Each file's place in the results, and its contents.
pub(crate) fn files(run: &RunRecord) -> Vec<(PathBuf, String)> {
    let manifests = distinct(run, |repair| repair.manifest.as_deref());
    let policies = distinct(run, |repair| repair.policy.as_deref());
    let patches = distinct(run, |repair| repair.patch.as_deref());
    let mut files = Vec::new();
    for (name, fixes, whole) in [
        (PATCH, &patches, joined_patches(&patches)),
        (MANIFEST, &manifests, Some(joined_manifests(&manifests))),
        (POLICY, &policies, Some(joined_policies(&policies))),
    ] {
        files.extend(whole.filter(|_| !fixes.is_empty()).map(|whole| (name.into(), whole)));
        if fixes.len() > 1 {
            for (text, cells) in fixes {
                files.extend(
                    cells.iter().map(|(cell, _)| (cell_path(cell).join(name), text.to_string())),
                );
            }
        }
    }
    files
}

/// Whether a run could have a fix at this place in the results.
pub(crate) fn is_fix(name: &Path) -> bool {
    [PATCH, MANIFEST, POLICY].iter().any(|file| name.ends_with(file))
        && matches!(name.iter().count(), 1 | 3)
}

fn distinct(run: &RunRecord, text: fn(&Repair) -> Option<&str>) -> Vec<Shared<'_>> {
    grouped(run.cells.iter().filter_map(|cell| {
        let repair = cell.repair.as_ref()?;
        Some((text(repair).filter(|text| !text.trim().is_empty())?, (&cell.id, repair)))
    }))
}

fn joined_patches(fixes: &[Shared]) -> Option<String> {
    let lines = fixes.iter().flat_map(|(text, _)| text.lines());
    let (mut files, mut seen) = (lines.filter(|line| line.starts_with("+++ b/")), BTreeSet::new());
    files.all(|file| seen.insert(file)).then(|| fixes.iter().map(|(text, _)| *text).collect())
}

fn joined_manifests(fixes: &[Shared]) -> String {
    let section = |(text, cells): &Shared| {
        let cells = cells.iter().map(|(cell, repair)| format!("{cell} ({})", repair_state(repair)));
        let text = text.strip_prefix("---\n").unwrap_or(text).trim_end_matches('\n');
        format!("# For {}\n{text}\n", some_of(cells, 20))
    };
    let sections = fixes.iter().map(section).collect::<Vec<_>>().join("---\n");
    if fixes.len() == 1 {
        return sections;
    }
    format!(
        "# The cells need different fixes. Where two name the same object, the later one wins:\n\
         # apply cells/CELL/{MANIFEST} to get one cell's alone.\n{sections}"
    )
}

/// One policy with every cell's statements.
fn joined_policies(fixes: &[Shared]) -> String {
    if let [(only, _)] = fixes {
        return only.to_string();
    }
    let mut statements: Vec<Value> = Vec::new();
    for policy in fixes.iter().filter_map(|(text, _)| serde_json::from_str::<Value>(text).ok()) {
        let listed = policy.get("Statement").into_iter().flat_map(|listed| {
            listed.as_array().map_or(std::slice::from_ref(listed), Vec::as_slice)
        });
        for mut statement in listed.filter_map(|statement| statement.as_object().cloned()) {
            // IAM refuses a policy in which two statements have one `Sid`.
            statement.shift_remove("Sid");
            if !statements.iter().any(|known| known.as_object() == Some(&statement)) {
                statements.push(statement.into());
            }
        }
    }
    format!("{:#}\n", json!({"Version": "2012-10-17", "Statement": statements}))
}
