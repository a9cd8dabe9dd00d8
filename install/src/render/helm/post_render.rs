//! The hidden subcommand through which Helm passes a chart's objects on their way to the cluster.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use pvcheck_model::error::{Context, Result};
use pvcheck_model::variant::HelmMajor;
use pvcheck_model::yaml;
use serde_json::json;

use super::edits::Edits;
use super::output;
use super::program::Helm;

const SUBCOMMAND: &str = "__post-render";
const PLUGIN: &str = "pvcheck";

/// Makes the `edits` in that file to the objects on standard input, and returns them as YAML.
pub fn post_render(edits: &Path) -> Result<String> {
    let edits = fs::read(edits).cannot("read the edits")?;
    let edits: Edits = serde_json::from_slice(&edits).cannot("read the edits")?;
    let rendered = std::io::read_to_string(std::io::stdin()).cannot("read from Helm")?;
    let edited = edits.apply(output::objects(&rendered, None)?);
    let sections =
        edited.iter().map(|o| output::section(&o.source.file, &yaml::to_string(&o.value)));
    Ok(sections.collect())
}

/// Stores `edits`, and returns the arguments that make Helm run this program on them.
pub(super) fn arguments(helm: &Helm, edits: &Edits) -> Result<Vec<OsString>> {
    let file = helm.home().join("edits.json");
    let json = serde_json::to_vec(edits).cannot("store the edits")?;
    fs::write(&file, json).cannot("store the edits")?;
    let program = std::env::current_exe().cannot("find the running program")?;
    let renderer = match helm.major {
        HelmMajor::Three => program.into(),
        HelmMajor::Four => {
            let folder = helm.plugins().join(PLUGIN);
            // Helm splits a command at spaces and expands `$`, so the real path goes in a link.
            let description = yaml::to_string(&json!({
                "apiVersion": "v1",
                "type": "postrenderer/v1",
                "name": PLUGIN,
                "version": env!("CARGO_PKG_VERSION"),
                "runtime": "subprocess",
                "runtimeConfig": {"platformCommand": [{"command": "${HELM_PLUGIN_DIR}/program"}]},
            }));
            if !folder.exists() {
                fs::create_dir_all(&folder)
                    .and_then(|()| fs::write(folder.join("plugin.yaml"), description))
                    .and_then(|()| std::os::unix::fs::symlink(program, folder.join("program")))
                    .cannot("set up Helm's post-renderer")?;
            }
            PLUGIN.into()
        }
    };
    let flags = [
        ("--post-renderer", renderer),
        ("--post-renderer-args", OsString::from(SUBCOMMAND)),
        ("--post-renderer-args", file.into()),
    ];
    Ok(flags.into_iter().flat_map(|(flag, value)| [flag.into(), value]).collect())
}
