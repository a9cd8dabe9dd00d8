//! The `local` provider on a system other than Linux, where it cannot run.

use std::path::Path;

use pvcheck_host::Job;
use pvcheck_host::tools::Tools;
use pvcheck_model::error::{Error, Result};

use crate::{Cluster, ClusterRequest, LocalSpec, Requirements};

fn needs_linux<T>() -> Result<T> {
    let cause = "the local cluster needs Linux; use `--cluster kind` or `--cluster k3d`";
    Err(Error::Environment(cause.to_owned()))
}

pub(crate) fn requirements(_: &Tools, _: &Job) -> Requirements {
    Requirements { host: ("Linux", needs_linux()), tools: Vec::new() }
}

pub(crate) fn create(
    _: &LocalSpec,
    _: &ClusterRequest,
    _: &Path,
    _: &Job,
) -> Result<Box<dyn Cluster>> {
    needs_linux()
}

pub(crate) fn clean(_: &Tools, _: &Job) -> Result<Vec<String>> {
    Ok(Vec::new())
}
