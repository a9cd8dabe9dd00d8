//! `pvcheck init`: writes a first `pvcheck.yaml`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use pvcheck_model::error::{Error, Result};
use pvcheck_model::record::Exit;
use pvcheck_model::yaml;
use serde_json::json;
use walkdir::{DirEntry, WalkDir};

use crate::config::{DEFAULT_FILE, Selection};
use crate::output::print;
use crate::plan;

/// Deep enough for `deploy/helm/charts/NAME`.
const SEARCH_DEPTH: usize = 4;

const SUGGESTIONS: &str = "
# Where to test: auto, local, kind or k3d.
clusters:
  - auto

# Each version is a cell of its own.
# kubernetes: [1.33, 1.34]

# A chart is tested with each of its ci/*-values.yaml files, unless values are given here.
# values:
#   - name: replicated
#     set: {replicaCount: 2}

# Also install each chart in another namespace, under another release name.
# relocated: true

# exclude:
#   - {values: replicated, kubernetes: 1.33}

# The deadline of each wait.
# timeout: 2m
";

#[derive(clap::Args)]
pub struct Args {
    /// A chart, or any other target [default: the charts in and below this folder]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
}

pub fn run(Args { targets }: Args) -> Result<Exit> {
    let taken = || Error::Usage(format!("{DEFAULT_FILE} already exists, and is left as it is"));
    if Path::new(DEFAULT_FILE).symlink_metadata().is_ok() {
        return Err(taken());
    }
    let targets = if targets.is_empty() { find_charts()? } else { targets };
    let whole = plan::make(&Selection { targets: targets.clone(), ..Selection::default() })?;
    let variants = plan::target_names(&targets)?.into_iter().map(|(target, name)| match name {
        Some(name) => json!({"name": name, "base": target}),
        None => json!(target),
    });
    let text = format!(
        "# `pvcheck plan` lists the cells, and `pvcheck schema` describes every key.\n\
         {}{SUGGESTIONS}",
        yaml::to_string(&json!({"version": 1, "variants": Vec::from_iter(variants)}))
    );
    let unwritten = |error| Error::Environment(format!("cannot write {DEFAULT_FILE}: {error}"));
    let mut file = File::create_new(DEFAULT_FILE).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => taken(),
        _ => unwritten(error),
    })?;
    file.write_all(text.as_bytes()).map_err(|error| {
        // Half a file would stand in the way of the next try.
        let _ = std::fs::remove_file(DEFAULT_FILE);
        unwritten(error)
    })?;
    let cells: String = whole.cells.iter().map(|cell| format!("  {}\n", cell.id)).collect();
    print(&format!("Wrote {DEFAULT_FILE}. `pvcheck run` now tests:\n{cells}"))
}

fn find_charts() -> Result<Vec<String>> {
    let is_searched = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_foreign = name.starts_with('.') || ["vendor", "node_modules"].contains(&&*name);
        entry.depth() == 0 || (entry.file_type().is_dir() && !is_foreign)
    };
    let walk = WalkDir::new(".").max_depth(SEARCH_DEPTH).sort_by_file_name();
    let mut folders = walk.into_iter().filter_entry(is_searched);
    let mut charts = Vec::new();
    while let Some(entry) = folders.next() {
        let Ok(entry) = entry else { continue };
        if let Ok(text) = pvcheck_model::input::read_text(&entry.path().join("Chart.yaml")) {
            // What lies below a chart is its subcharts.
            folders.skip_current_dir();
            let documents = yaml::parse_documents(&text, "").unwrap_or_default();
            if !documents.iter().any(|(fields, _)| fields["type"] == "library") {
                charts.push(entry.path().display().to_string());
            }
        }
    }
    if charts.is_empty() {
        let cause = "found no chart in or below this folder; name a target, as in `pvcheck init \
            ./charts/my-driver`";
        return Err(Error::Usage(cause.to_owned()));
    }
    Ok(charts)
}
