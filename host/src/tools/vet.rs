//! Decides whether a copy of a tool will do.

use crate::elf::Elf;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::catalogue::Requirement;
use super::{Installed, Tool, Version};
use crate::Job;
use crate::cache::Cache;
use crate::command::Command;

const VERSION_DEADLINE: Duration = Duration::from_secs(30);

/// Fails with the reason why `copy` will not do.
pub fn vet(tool: Tool, copy: &Installed, cache: &Cache, job: &Job) -> Result<(), String> {
    let requirement = tool.requirement();
    let version = || version(tool, copy, cache, job);
    let suitable = match requirement {
        Requirement::Nothing => true,
        Requirement::StaticallyLinked => {
            Elf::open(&copy.program).is_ok_and(|elf| elf.loader.is_none())
        }
        Requirement::AtLeast(oldest) => version()? >= oldest,
        Requirement::Major(major) => version()?.0 == major,
        Requirement::Kubernetes(wanted) => wanted.matches(version()?),
    };
    if suitable { Ok(()) } else { Err(format!("{} is not {requirement}", copy.program.display())) }
}

/// Asks the program for its version, and remembers the answer for as long as the file is unchanged.
fn version(tool: Tool, copy: &Installed, cache: &Cache, job: &Job) -> Result<Version, String> {
    let program = &copy.program;
    let file = fs::metadata(program).map_err(|error| format!("{}: {error}", program.display()))?;
    let identity = format!("{program:?} {} {} {}", file.len(), file.ctime(), file.ctime_nsec());
    let memo = cache.root().join("tools/versions").join(hex::encode(Sha256::digest(identity)));
    if let Some(version) = fs::read_to_string(&memo).ok().as_deref().and_then(Version::find_in) {
        return Ok(version);
    }
    let mut command = Command::new(program, VERSION_DEADLINE)
        .args(tool.version_arguments())
        // Within a module, Go would fetch that module's toolchain and report its version.
        .env("GOTOOLCHAIN", "local");
    if !copy.libraries.is_empty() {
        let folders = std::env::join_paths(&copy.libraries).map_err(|error| error.to_string())?;
        command = command.env("LD_LIBRARY_PATH", folders);
    }
    let printed = command.run(job).map_err(|error| error.to_string())?;
    let version = Version::find_in(&printed)
        .ok_or_else(|| format!("{} does not tell its version", program.display()))?;
    // Without the memo, the next run only has to ask again.
    let _ = pvcheck_model::output::write_atomically(&memo, version.to_string().as_bytes());
    Ok(version)
}
