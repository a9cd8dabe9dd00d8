//! Where systemd manages cgroup v2, only a unit that it has delegated may be divided further.

use std::path::Path;
use std::process::Command;

use pvcheck_model::error::{Context, Result};

use super::cgroups;

/// Whether systemd runs this machine, and owns its one hierarchy of cgroups.
pub fn owns_cgroups() -> bool {
    Path::new("/run/systemd/system").is_dir() && cgroups::is_version_2()
}

/// A command that runs this program, with the arguments added to it, in a delegated scope. systemd
/// removes the scope when its last process ends.
pub fn in_scope(name: &str) -> Result<Command> {
    let mut command = Command::new("systemd-run");
    command.args(["--scope", "--collect", "--quiet", "--description=pvcheck's local cluster"]);
    command.args(["--property=Delegate=yes", "--property=TasksMax=infinity"]);
    command.arg(format!("--unit={name}.scope"));
    command.arg(std::env::current_exe().cannot("find the running program")?);
    Ok(command)
}
