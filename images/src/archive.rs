//! Reads image archives as `docker save` writes them, without copying their layers.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use oci_spec::image::{ANNOTATION_REF_NAME, Descriptor, MediaType, Platform};
use pvcheck_host::Job;
use pvcheck_model::error::{Context, Error, Result};
use pvcheck_model::image::{ImageRef, ImageSource};
use serde::Deserialize;

use super::Image;
use super::blob::{self, Blob, Content, layout_path};
use super::oci::{self, DockerEntry, Document};

/// Compressions that are recognised only to say so.
const OTHER_COMPRESSIONS: [(&str, &[u8]); 3] =
    [("zstd", oci::ZSTD_MAGIC), ("xz", b"\xfd7zXZ"), ("bzip2", b"BZh")];

/// The images in the archive at `path`, one for each name. Errors call the archive `label`.
/// A compressed archive is unpacked into a nameless file in `scratch`.
pub(crate) fn read(path: &Path, label: &str, scratch: &Path, job: &Job) -> Result<Vec<Image>> {
    let mut archive = Archive { label, job, files: BTreeMap::new(), measured: BTreeMap::new() };
    let file = archive.plain_tar(path, scratch)?;
    archive.list(file).map_err(|error| {
        // The tar crate's own message may quote the bytes that it could not parse.
        archive.fault(match error.kind() {
            std::io::ErrorKind::UnexpectedEof => format!("the archive is cut short in {error}"),
            _ => "not a tar archive, or a damaged one; write it with `docker save`".to_owned(),
        })
    })?;
    let mut images = archive.oci_images()?;
    if images.is_empty() {
        images = archive.docker_images()?;
    }
    if images.is_empty() {
        return Err(archive.fault(
            "no image in it has a name; save the image by its name and tag, not by its ID".into(),
        ));
    }
    Ok(images)
}

struct Archive<'a> {
    label: &'a str,
    job: &'a Job,
    files: BTreeMap<PathBuf, Content>,
    /// Images often share layers, and each is hashed once.
    measured: BTreeMap<PathBuf, Blob>,
}

#[derive(Deserialize)]
struct Config {
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<String>>,
}

impl Archive<'_> {
    fn fault(&self, cause: String) -> Error {
        fault(self.label, cause)
    }

    /// A file that holds the archive uncompressed, and in which we can seek.
    fn plain_tar(&self, path: &Path, scratch: &Path) -> Result<File> {
        let unreadable = |error: std::io::Error| self.fault(error.to_string());
        let mut input = BufReader::new(File::open(path).map_err(unreadable)?);
        let start = input.fill_buf().map_err(unreadable)?;
        if let Some((name, _)) =
            OTHER_COMPRESSIONS.iter().find(|(_, magic)| start.starts_with(magic))
        {
            return Err(self.fault(format!("compressed with {name}; use gzip or no compression")));
        }
        let compressed = start.starts_with(oci::GZIP_MAGIC);
        if !compressed && path.is_file() {
            return Ok(input.into_inner());
        }
        let mut plain = tempfile::tempfile_in(scratch).cannot("make a temporary file")?;
        let copied = match compressed {
            true => blob::copy(MultiGzDecoder::new(input), &mut plain, self.job),
            false => blob::copy(input, &mut plain, self.job),
        };
        match copied {
            Err(error) if error.raw_os_error().is_none() => {
                Err(self.fault(format!("the compressed data is damaged: {error}")))
            }
            other => other.cannot(format_args!("unpack {}", self.label)).map(|_| plain),
        }
    }

    fn list(&mut self, mut file: File) -> std::io::Result<()> {
        file.rewind()?;
        let length = file.metadata()?.len();
        let file = Arc::new(file);
        let mut links = Vec::new();
        for entry in tar::Archive::new(&*file).entries_with_seek()? {
            let entry = entry?;
            let path = normalise(&entry.path()?);
            let (start, size) = (entry.raw_file_position(), entry.size());
            if start.saturating_add(size) > length {
                let path = path.display().to_string();
                return Err(std::io::Error::new(std::io::ErrorKind::UnexpectedEof, path));
            }
            let kind = entry.header().entry_type();
            match entry.link_name()? {
                Some(target) if kind.is_symlink() => {
                    links.push((normalise(&path.join("..").join(target)), path))
                }
                Some(target) if kind.is_hard_link() => links.push((normalise(&target), path)),
                _ if kind.is_file() => {
                    self.files.insert(path, Content::File { file: file.clone(), start, size });
                }
                _ => {}
            }
        }
        // Docker writes a layer that it has already written as a link.
        for (target, link) in links {
            if let Some(content) = self.files.get(&target).cloned() {
                self.files.insert(link, content);
            }
        }
        Ok(())
    }

    fn blob(&mut self, path: &str) -> Result<Blob> {
        let key = normalise(Path::new(path));
        if let Some(blob) = self.measured.get(&key) {
            return Ok(blob.clone());
        }
        let content = self.files.get(&key).cloned().ok_or_else(|| {
            self.fault(format!("it lacks {path}, which {} needs", oci::node_platform()))
        })?;
        let blob = Blob::measure(content, self.job).cannot(format_args!("read {}", self.label))?;
        self.measured.insert(key, blob.clone());
        Ok(blob)
    }

    fn checked_blob(&mut self, path: &str, digest: &str) -> Result<Blob> {
        let blob = self.blob(path)?;
        if blob.digest != digest {
            return Err(self.fault(format!("{path} is damaged: its digest is not {digest}")));
        }
        Ok(blob)
    }

    fn document<T: serde::de::DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let content = self.files.get(Path::new(path));
        content.map(|content| oci::parse(content, path)).transpose().map_err(|e| self.fault(e))
    }

    fn name(&self, text: &str) -> Result<ImageRef> {
        text.parse().map_err(|cause| self.fault(cause))
    }

    fn oci_images(&mut self) -> Result<Vec<Image>> {
        let index: Option<Document> = self.document("index.json")?;
        let mut named = BTreeMap::<ImageRef, Vec<Descriptor>>::new();
        for entry in index.and_then(|index| index.manifests).unwrap_or_default() {
            let annotation = |key| entry.annotations().as_ref()?.get(key);
            // The standard annotation holds a bare tag or a full name, depending on who wrote it.
            let standard = annotation(ANNOTATION_REF_NAME).filter(|it| it.contains([':', '/']));
            if let Some(name) = annotation(oci::FULL_NAME).or(standard) {
                named.entry(self.name(name)?).or_default().push(entry);
            }
        }
        let label = self.label;
        let mut fetch = |part: &Descriptor| {
            let digest = part.digest().as_ref();
            self.checked_blob(&layout_path(digest), digest)
        };
        let images = named.into_iter().map(|(name, entries)| {
            let faulty = |cause| fault(label, format!("image {name}: {cause}"));
            let root = fetch(oci::for_nodes(&entries).map_err(faulty)?)?;
            Image::gather(name.clone(), ImageSource::Loaded, root, &mut fetch, faulty)
        });
        images.collect()
    }

    fn docker_images(&mut self) -> Result<Vec<Image>> {
        let entries: Vec<DockerEntry> = match self.document("manifest.json")? {
            Some(entries) => entries,
            None if self.files.contains_key(Path::new("index.json")) => Vec::new(),
            None => {
                let cause = "it has neither manifest.json nor index.json; \
                    write it with `docker save`, not `docker export`";
                return Err(self.fault(cause.to_owned()));
            }
        };
        let mut images = Vec::new();
        let mut foreign = BTreeMap::<ImageRef, Vec<Platform>>::new();
        for entry in entries {
            let config = self.blob(&entry.config)?;
            let platform: Platform =
                oci::parse(&config.content, &entry.config).map_err(|cause| self.fault(cause))?;
            for name in entry.repo_tags.iter().flatten() {
                let name = self.name(name)?;
                if oci::suits_nodes(&platform) {
                    let layers = self.docker_layers(&entry, &config)?;
                    images.push(Image::of_parts(name, ImageSource::Loaded, config.clone(), layers));
                } else {
                    foreign.entry(name).or_default().push(platform.clone());
                }
            }
        }
        match foreign.iter().find(|(name, _)| images.iter().all(|image| image.name != **name)) {
            Some((name, built)) => {
                Err(self.fault(format!("image {name}: {}", oci::wrong_platform(built))))
            }
            None => Ok(images),
        }
    }

    fn docker_layers(
        &mut self,
        entry: &DockerEntry,
        config: &Blob,
    ) -> Result<Vec<(MediaType, Blob)>> {
        let config: Config =
            oci::parse(&config.content, &entry.config).map_err(|cause| self.fault(cause))?;
        let digests = config.rootfs.diff_ids.unwrap_or_default();
        let paths = entry.layers.as_deref().unwrap_or_default();
        if paths.len() != digests.len() {
            let cause = format!("manifest.json and {} list different layers", entry.config);
            return Err(self.fault(cause));
        }
        let layers = paths.iter().zip(digests).map(|(path, digest)| {
            let blob = self.blob(path)?;
            let start = blob.content.head(4).cannot(format_args!("read {}", self.label))?;
            // The config has the digests of uncompressed layers. The node checks the others.
            Ok(if start.starts_with(oci::GZIP_MAGIC) {
                (MediaType::ImageLayerGzip, blob)
            } else if start.starts_with(oci::ZSTD_MAGIC) {
                (MediaType::ImageLayerZstd, blob)
            } else {
                (MediaType::ImageLayer, self.checked_blob(path, &digest)?)
            })
        });
        layers.collect()
    }
}

fn fault(label: &str, cause: String) -> Error {
    Error::Usage(format!("--load {label}: {cause}"))
}

/// A path within the archive, without `.` or `..`.
fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => drop(normal.pop()),
            _ => {}
        }
    }
    normal
}
