//! `pvcheck plan`: prints the cells of a run, and starts nothing.

use clap::ValueEnum;
use pvcheck_clusters::ClusterSpec;
use pvcheck_install::without_credentials;
use pvcheck_model::error::{Error, Result};
use pvcheck_model::input::shown;
use pvcheck_model::record::Exit;
use pvcheck_model::units::FormatVersion;
use pvcheck_model::variant::{Package, Variant};
use serde_json::{Value, json};

use crate::config::Selection;
use crate::output::print;
use crate::plan::{self, Cell};

/// The most jobs that GitHub Actions makes from one matrix.
const MOST_GITHUB_JOBS: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    /// How to print the cells
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// A table
    Text,
    /// Each cell's settings
    Json,
    /// A GitHub Actions matrix, with a `shard` for each job to pass to `run --shard`
    GithubMatrix,
}

pub fn run(args: Args) -> Result<Exit> {
    if args.format == Format::GithubMatrix && args.selection.shard.is_some() {
        return Err(Error::Usage("a GitHub matrix chooses its own shards; drop --shard".into()));
    }
    let plan = plan::make(&args.selection)?;
    print(&match args.format {
        Format::Text => pvcheck_reports::printable(&table(&plan.cells)),
        Format::Json => {
            let cells: Vec<_> = plan.cells.iter().map(settings).collect();
            format!("{:#}\n", json!({"format_version": FormatVersion, "cells": cells}))
        }
        Format::GithubMatrix => format!("{}\n", github_matrix(&plan.cells)),
    })
}

fn table(cells: &[Cell]) -> String {
    let row = |cell: &Cell| {
        let installs = cell.variant.package().map(installs).unwrap_or_default();
        let installs = if installs.is_empty() { "nothing".into() } else { installs.join(", ") };
        [cell.id.variant.clone(), cell.id.cluster.clone(), installs]
    };
    let heading = ["VARIANT", "CLUSTER", "INSTALLS"].map(str::to_owned);
    let rows: Vec<_> = std::iter::once(heading).chain(cells.iter().map(row)).collect();
    let [first, second] =
        [0, 1].map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let lines = rows.iter().map(|[a, b, c]| format!("{a:first$}  {b:second$}  {c}\n"));
    let total = format!("{} cell{}\n", cells.len(), if cells.len() == 1 { "" } else { "s" });
    lines.chain([total]).collect()
}

fn installs(package: &Package) -> Vec<String> {
    let show = |entry: &str| without_credentials(&shown(entry.as_ref()));
    let chart = package.chart.as_ref().map(|chart| {
        let mut text = format!("chart {}", show(&chart.source));
        text.extend(chart.version.iter().map(|version| format!(" {version}")));
        text.extend(chart.repository.iter().map(|url| format!(" from {}", show(url))));
        text.extend(chart.values.iter().map(|file| format!(" -f {}", shown(file))));
        text
    });
    let kustomization =
        package.kustomize.as_deref().map(|path| format!("kustomization {}", shown(path)));
    chart
        .into_iter()
        .chain(kustomization)
        .chain(package.manifests.iter().map(|m| show(m)))
        .collect()
}

/// The values of `set` are left out, since they may be secrets.
fn settings(cell: &Cell) -> Value {
    let Cell { id, variant, cluster, .. } = cell;
    let (image, context) = match cluster {
        ClusterSpec::Auto(spec) | ClusterSpec::Kind(spec) | ClusterSpec::K3d(spec) => {
            (&spec.image, &None)
        }
        ClusterSpec::Existing(spec) => (&None, &spec.context),
        ClusterSpec::Local(_) => (&None, &None),
    };
    let package = |variant: &Variant| {
        let variant = &variant.package().cloned().unwrap_or_default();
        let chart = variant.chart.as_ref();
        json!({
            "installs": installs(variant),
            "namespace": variant.namespace,
            "release": chart.map(|chart| &chart.release),
            "helm": chart.and_then(|chart| chart.helm).map(|major| major as u8),
            "set": chart.map(|chart| Vec::from_iter(chart.set.keys())),
            "patches": variant.patches.len(),
        })
    };
    json!({
        "name": id.to_string(),
        "variant": id.variant,
        "cluster": id.cluster,
        "provider": cluster.kind(),
        "kubernetes": cell.kubernetes().map(ToString::to_string),
        "node_image": image,
        "workers": cluster.nodes().map_or(0, |nodes| nodes.workers),
        "context": context,
        "may_disrupt": cell.may_disrupt,
        "bundled": cell.tests_bundled(),
        "package": package(variant),
        "upgrade_from": cell.previous.as_ref().map(package),
        "prerequisites": Vec::from_iter(variant.prerequisites.iter().map(|needed| &needed.name)),
        "storage_class": variant.storage_class.name,
        "snapshot_class": variant.snapshot_class.name,
        "size": variant.size,
        "timeout": variant.timeout,
        "capabilities": variant.capabilities,
        "allow": variant.allow,
        "rbac_only": variant.rbac_only,
        "scenarios": cell.scenarios,
        "load": cell.loads,
        "pull": cell.pull,
    })
}

fn github_matrix(cells: &[Cell]) -> Value {
    let total = cells.len().min(MOST_GITHUB_JOBS);
    let mut ids: Vec<_> = cells.iter().map(|cell| &cell.id).collect();
    ids.sort();
    // Shards are dealt in this order, so each job is named after the first of its cells.
    let jobs = ids.iter().zip(1..=total).map(|(id, index)| {
        let shard = format!("{index}/{total}");
        json!({
            "name": id.to_string(),
            "variant": id.variant,
            "cluster": id.cluster,
            "shard": shard,
        })
    });
    json!({"include": Vec::from_iter(jobs)})
}
