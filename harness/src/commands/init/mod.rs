//! `pvcheck init`: writes a first `pvcheck.yaml`.

mod charts;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use pvcheck_model::error::{Error, Result};
use pvcheck_model::record::Exit;
use pvcheck_model::units::counted;
use pvcheck_model::yaml;
use serde_json::json;

use crate::config::{DEFAULT_FILE, Selection};
use crate::output::print;
use crate::plan;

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
    /// A chart, or any other target [default: the current charts in and below this folder]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
}

pub fn run(Args { targets }: Args) -> Result<Exit> {
    let taken = || Error::Usage(format!("{DEFAULT_FILE} already exists, and is left as it is"));
    if Path::new(DEFAULT_FILE).symlink_metadata().is_ok() {
        return Err(taken());
    }
    let (targets, archived) = if targets.is_empty() { charts::find()? } else { (targets, 0) };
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
    let left_out = match archived {
        0 => String::new(),
        _ => format!("It leaves out {}.\n", counted(archived, "archived chart version")),
    };
    print(&format!("Wrote {DEFAULT_FILE}. `pvcheck run` now tests:\n{cells}{left_out}"))
}
