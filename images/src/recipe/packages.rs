//! The layers of a recipe's packages.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use pvcheck_host::Job;
use pvcheck_host::tools::Tools;
use pvcheck_model::error::{Context, Result};
use pvcheck_model::image::Recipe;
use walkdir::WalkDir;

use crate::blob::Blob;
use crate::layer::Layer;
use crate::store::{Key, Slot};

/// No program needs these to run.
const LEFT_OUT: [&str; 4] = ["share/doc", "share/info", "share/locale", "share/man"];

pub(super) fn names(recipe: &Recipe) -> impl Iterator<Item = &String> {
    recipe.apt.iter().chain(recipe.conda.keys())
}

/// A name becomes an argument of the package client, and a folder of the cache.
pub(super) fn check(recipe: &Recipe) -> Result<(), String> {
    let is_name = |name: &&String| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
    };
    names(recipe)
        .find(|name| !is_name(name))
        .map_or(Ok(()), |name| Err(format!("`{name}` is not the name of a package")))
}

pub(super) fn layers(recipe: &Recipe, tools: &Tools, job: &Job) -> Result<Vec<Blob>> {
    let apt = recipe.apt.iter().map(|package| {
        layer(&format!("apt {package}"), "/", || tools.unpack_apt_closure(package, job), tools, job)
    });
    let conda = recipe.conda.iter().map(|(package, version)| {
        let unpack = || tools.unpack_conda(package, version, job);
        layer(&format!("conda {package} {version}"), "/usr/local", unpack, tools, job)
    });
    apt.chain(conda).collect()
}

fn layer(
    identity: &str,
    to: &str,
    unpack: impl FnOnce() -> Result<PathBuf>,
    tools: &Tools,
    job: &Job,
) -> Result<Blob> {
    Slot::new(tools.cache(), "package", identity).get_or_write(&Key::of(to), job, |output| {
        let root = unpack()?;
        Layer::write(output, |layer| {
            let is_wanted = |path: &Path| !LEFT_OUT.iter().any(|folder| path.ends_with(folder));
            let tree = WalkDir::new(&root).min_depth(1).sort_by_file_name().into_iter();
            for found in tree.filter_entry(|found| is_wanted(found.path())) {
                job.check().map_err(std::io::Error::other)?;
                let found = found?;
                let path = Path::new(to).join(found.path().strip_prefix(&root).unwrap_or(&root));
                let mode = found.metadata()?.permissions().mode() & 0o1777;
                match found.file_type() {
                    kind if kind.is_dir() => layer.folder(path, mode)?,
                    kind if kind.is_symlink() => layer.symlink(path, found.path().read_link()?)?,
                    _ => layer.copy(found.path(), path, mode)?,
                }
            }
            // Newer releases keep the loader below /usr, and leave these links to their installer.
            for folder in ["lib", "lib64"] {
                if root.join("usr").join(folder).is_dir() && !root.join(folder).exists() {
                    layer.symlink(folder, Path::new("usr").join(folder))?;
                }
            }
            Ok(())
        })
        .cannot(format_args!("copy {} into an image", root.display()))
    })
}
