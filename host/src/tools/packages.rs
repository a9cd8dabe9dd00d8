//! Unpacks packages that are no [`Tool`](super::Tool), for images to be made of.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use pvcheck_model::error::{Context, Error, Result};

use super::{Tools, Version, fetch};
use crate::Job;
use crate::command::Command;

const DEADLINE: Duration = Duration::from_secs(30 * 60);

impl Tools {
    /// The folder into which the distribution's `package` is unpacked with all that it depends on,
    /// whatever the machine has installed. No install script is run.
    pub fn unpack_apt_closure(&self, package: &str, job: &Job) -> Result<PathBuf> {
        self.cache.entry(&format!("packages/{package}-apt"), job, |entry| {
            let client = self.apt().cannot(format_args!("fetch {package}"))?;
            let downloads = entry.join("downloads");
            let writing = format!("write to {}", downloads.display());
            fs::create_dir_all(downloads.join("partial")).cannot(&writing)?;
            let lock = self.cache.lock("tools/apt", job)?;
            fetch::private_apt(&client, &self.cache.root().join("tools/apt"), job)?
                .args(["-o", "Dir::State::Status=/dev/null", "-o", "Dir::Cache::pkgcache="])
                .args(["-o", &format!("Dir::Cache::Archives={}", downloads.display())])
                .args(["install", "--yes", "--download-only", "--no-install-recommends", package])
                .with_progress(format!("fetching {package}"))
                .run(job)?;
            drop(lock);
            for file in fs::read_dir(&downloads).cannot(&writing)? {
                let file = file.cannot(&writing)?.path();
                if file.extension().is_some_and(|extension| extension == "deb") {
                    let extract = Command::new("dpkg-deb", DEADLINE).arg("--extract");
                    extract.args([&file, entry]).run(job)?;
                }
            }
            fs::remove_dir_all(&downloads).cannot(&writing)
        })
    }

    /// The prefix that holds conda-forge's `package` at `version`.
    pub fn unpack_conda(&self, package: &str, version: &str, job: &Job) -> Result<PathBuf> {
        let version = Version::find_in(version)
            .ok_or_else(|| Error::Usage(format!("`{version}` is not a version of {package}")))?;
        let entry =
            self.cache.entry(&format!("packages/{package}-{version}-conda"), job, |entry| {
                let client = self.conda().cannot(format_args!("fetch {package}"))?;
                fetch::conda(&client, &[package], version, entry, job)
            })?;
        Ok(entry.join("env"))
    }
}
