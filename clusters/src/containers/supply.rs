//! Loads into the nodes the images that they cannot or must not pull.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use pvcheck_host::Job;
use pvcheck_images::{Image, Images, go_architecture};
use pvcheck_model::error::{Context, Error, Result};
use pvcheck_model::image::{ImageRef, Recipe};
use pvcheck_model::sync::lock;
use tempfile::NamedTempFile;

use super::{ClusterTool, Handle};

pub(super) struct Supply {
    images: Arc<Images>,
    /// The names that need nothing more from us, each with the ID that it had then.
    supplied: Mutex<BTreeMap<ImageRef, Option<String>>>,
}

/// Images on their way to the nodes.
pub(super) struct Batch {
    names: Vec<ImageRef>,
    /// Absent where the nodes pull them all.
    archive: Option<NamedTempFile>,
}

impl Supply {
    pub fn new(images: Arc<Images>) -> Self {
        Self { images, supplied: Mutex::default() }
    }

    /// Packs `recipes` and those of `wanted` that can be had. A manifest may name an image that
    /// never runs, so a failure is left for [`Self::one`] to report.
    pub fn pack(
        &self,
        wanted: &[ImageRef],
        recipes: &[Recipe],
        handle: &Handle,
        job: &Job,
    ) -> Result<Batch> {
        let outcomes: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> =
                wanted.iter().map(|name| scope.spawn(|| self.ours(name, job))).collect();
            threads.into_iter().map(|thread| thread.join().ok()?.ok()).collect()
        });
        job.check()?;
        let names = wanted.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_some());
        let names = names.map(|(name, _)| name.clone()).collect();
        let mut images: Vec<_> = outcomes.into_iter().flatten().flatten().collect();
        for recipe in recipes {
            images.push(self.images.assemble(recipe, job)?);
        }
        Batch::of(names, &images, handle)
    }

    pub fn deliver<T: ClusterTool>(
        &self,
        batch: Batch,
        handle: &Handle,
        node: &str,
        job: &Job,
    ) -> Result<()> {
        if let Some(archive) = &batch.archive {
            check_processor(handle, node, job)?;
            job.step("loading images into the nodes");
            T::load(handle, archive.path(), job)?;
        }
        let with_id = |name: &ImageRef| (name.clone(), self.images.id_of(name));
        lock(&self.supplied).extend(batch.names.iter().map(with_id));
        Ok(())
    }

    pub fn one<T: ClusterTool>(
        &self,
        name: &ImageRef,
        handle: &Handle,
        node: &str,
        job: &Job,
    ) -> Result<()> {
        if lock(&self.supplied).get(name) == Some(&self.images.id_of(name)) {
            return Ok(());
        }
        let not_ours = self.images.left_to_node(name, job)
            || !self.images.overrides(name) && node_has(handle, node, name, job)?;
        let image = (!not_ours).then(|| self.images.resolve(name, job)).transpose()?;
        self.deliver::<T>(
            Batch::of(vec![name.clone()], image.as_slice(), handle)?,
            handle,
            node,
            job,
        )
    }

    /// The image, unless the nodes pull it themselves.
    fn ours(&self, name: &ImageRef, job: &Job) -> Result<Option<Arc<Image>>> {
        (!self.images.left_to_node(name, job)).then(|| self.images.resolve(name, job)).transpose()
    }
}

impl Batch {
    fn of(names: Vec<ImageRef>, images: &[Arc<Image>], handle: &Handle) -> Result<Self> {
        if images.is_empty() {
            return Ok(Self { names, archive: None });
        }
        let archive = NamedTempFile::with_suffix_in(".tar", handle.folder.path());
        let archive = archive.cannot("make an image archive")?;
        Image::write_all(&Vec::from_iter(images.iter().map(Arc::as_ref)), archive.as_file())?;
        Ok(Self { names, archive: Some(archive) })
    }
}

/// Node images come with some images already in them, such as the bundled provisioner's.
fn node_has(handle: &Handle, node: &str, name: &ImageRef, job: &Job) -> Result<bool> {
    let list = handle.engine.command([
        "exec",
        node,
        "ctr",
        "--namespace=k8s.io",
        "images",
        "list",
        "--quiet",
    ]);
    Ok(list.run(job)?.lines().any(|line| line.parse().as_ref() == Ok(name)))
}

/// Images are made for this machine's processor, which a remote or emulated engine may not share.
fn check_processor(handle: &Handle, node: &str, job: &Job) -> Result<()> {
    let printed = handle.engine.command(["exec", node, "uname", "-m"]).run(job)?;
    let [theirs, ours] = [printed.trim(), std::env::consts::ARCH].map(go_architecture);
    if theirs == ours {
        return Ok(());
    }
    Err(Error::Environment(format!(
        "the nodes run on {theirs}, but this pvcheck makes images for {ours}; use a build for \
         {theirs}"
    )))
}
