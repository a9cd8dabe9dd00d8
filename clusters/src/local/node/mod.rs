//! The part of the local provider that runs as root, in processes of its own.
//!
//! `start` leaves a detached `supervise` behind, which stays in the machine's namespaces to clean
//! up. It has a child `init` for each node, which is process 1 there, so that the end of `init` ends
//! everything in the node.

mod api;
mod cgroups;
mod children;
mod control;
mod device_mapper;
mod dns;
mod init;
mod loop_devices;
mod network;
mod relay;
mod root;
mod supervisor;
mod systemd;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use pvcheck_model::error::{Error, Result};
use pvcheck_model::output::write_atomically;

use super::folder::Folder;
use super::layout::{FAILURE, Node, shared};

/// The hidden subcommand whose arguments go to [`node_main`].
pub const NODE_COMMAND: &str = "__node";
/// What comes before the cause when an action fails, to tell that from a refusal by sudo.
pub const FAILED: &str = "node failed: ";

#[derive(Clone, Copy, Debug, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    /// Fails if this machine cannot run a node.
    Check,
    Start,
    Supervise,
    Init,
    /// Removes what a killed supervisor left.
    Remove,
}

/// Runs the hidden subcommand with the arguments that follow it. No other thread may have started.
pub fn node_main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    match dispatch(&arguments.into_iter().collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // With standard error closed there is nowhere left to say it.
            let _ = writeln!(std::io::stderr(), "{FAILED}{error}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(arguments: &[OsString]) -> Result<()> {
    use Action::{Check, Init, Remove, Start, Supervise};
    let misuse = || Error::Usage(format!("`{NODE_COMMAND}` is for pvcheck's own use"));
    let action = arguments.first().and_then(|name| name.to_str()?.parse().ok());
    let folder = || Folder::open(Path::new(arguments.get(1).ok_or_else(misuse)?));
    match action.ok_or_else(misuse)? {
        Check => init::check(),
        Start => supervisor::start(&folder()?),
        Supervise => supervisor::supervise(&folder()?),
        Init => {
            let node = arguments.get(2).and_then(|number| number.to_str()?.parse().ok());
            init::run(&folder()?, Node(node.ok_or_else(misuse)?))
        }
        Remove => supervisor::remove(&folder()?),
    }
}

/// From within a node, records the cause and ends the node.
fn fail(error: Error) {
    // The supervisor reports the exit if this cannot be written.
    let _ = write_atomically(Path::new(&shared(FAILURE)), error.to_string().as_bytes());
    std::process::exit(1);
}
