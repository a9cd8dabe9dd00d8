//! `pvcheck diagnose`: the findings in logs, events, audit logs and issue threads.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use pvcheck_diagnosis::offline::{self, Offline};
use pvcheck_host::Job;
use pvcheck_host::cache::Cache;
use pvcheck_host::tools::Tools;
use pvcheck_install::{RenderContext, Services};
use pvcheck_model::error::{Error, Result};
use pvcheck_model::input::InputError;
use pvcheck_model::object::Object;
use pvcheck_model::record::Exit;
use pvcheck_model::redact::Redact;
use pvcheck_reports::{Palette, findings_text, unrecognised_text};
use serde_json::json;

use crate::config::{BuiltIns, Loader};
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// Logs, `kubectl describe` output, audit logs or issue threads; a folder of them; or - for
    /// standard input [default: standard input, unless it is a terminal]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How to print the findings
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// What was installed (manifests, a kustomization, a chart or a variant), to name the root
    /// cause and the object to change
    #[arg(long, value_name = "PATH")]
    manifests: Vec<String>,
    /// The namespace of manifests that name none [default: the refused account's]
    #[arg(long, short, value_name = "NS", requires = "manifests")]
    namespace: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(mut args: Args) -> Result<Exit> {
    if args.files.is_empty() {
        if io::stdin().is_terminal() {
            let cause =
                "name a FILE to read, or pipe text in, as in `kubectl logs POD | pvcheck diagnose`";
            return Err(Error::Usage(cause.to_owned()));
        }
        args.files.push("-".into());
    }
    let mut offline = Offline::default();
    for path in &args.files {
        read(&mut offline, path)?;
    }
    let mut manifests = Vec::new();
    for target in &args.manifests {
        manifests.extend(installed(target, args.namespace.as_ref(), offline.refused_namespace())?);
    }
    let mut unrecognised = offline.unrecognised();
    let mut findings = offline.findings(&manifests);
    // Beside a finding they would be noise.
    unrecognised.retain(|_| findings.is_empty());
    findings.redact();
    unrecognised.redact();
    print(&match args.format {
        Format::Json if unrecognised.is_empty() => format!("{:#}\n", json!({"findings": findings})),
        Format::Json => format!("{:#}\n", json!({"findings": [], "unrecognised": unrecognised})),
        Format::Text if !findings.is_empty() => findings_text(&findings, Palette::for_stdout()),
        Format::Text if unrecognised.is_empty() => "No findings.\n".to_owned(),
        Format::Text => unrecognised_text(&unrecognised, Palette::for_stdout()),
    })?;
    Ok(if findings.is_empty() { Exit::Passed } else { Exit::Failed })
}

fn installed(
    target: &str,
    namespace: Option<&String>,
    refused: Option<String>,
) -> Result<Vec<Object>> {
    let (built_ins, tools) = (BuiltIns::unpack()?, Tools::new(Cache::for_user()?));
    let context = RenderContext { tools: &tools, kubernetes: None, services: &Services::pending() };
    let mut package = Loader::new(&built_ins).target(target)?.package();
    package.namespace = namespace.cloned().or(package.namespace);
    // A chart writes its namespace into its bindings, so it cannot be placed once it is rendered.
    if package.chart.is_some() {
        package.namespace = package.namespace.or(refused);
    }
    let objects = pvcheck_install::render(&package, &context, &Job::default())?.objects;
    Ok(match &package.namespace {
        Some(namespace) => offline::placed(&objects, namespace),
        None => objects,
    })
}

fn read(offline: &mut Offline, path: &Path) -> Result<(), InputError> {
    if path == "-" {
        let name = "standard input";
        return offline
            .read(name, io::stdin().lock())
            .map_err(|error| InputError::in_file(name.as_ref(), error));
    }
    for entry in walkdir::WalkDir::new(path).sort_by_file_name() {
        let entry = entry.map_err(|error| {
            let place = error.path().unwrap_or(path).to_owned();
            InputError::in_file(
                &place,
                error.into_io_error().unwrap_or_else(|| io::Error::other("is a loop of links")),
            )
        })?;
        let file = entry.path();
        // A pipe is read when it is named, and passed over when it merely lies in a folder.
        if file.is_file() || entry.depth() == 0 && !file.is_dir() {
            File::open(file)
                .and_then(|source| offline.read(&file.display().to_string(), source))
                .map_err(|error| InputError::in_file(file, error))?;
        }
    }
    Ok(())
}
