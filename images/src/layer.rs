//! Writes layers whose bytes depend on nothing but their content.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tar::{EntryType, Header};

/// An uncompressed layer. Everything in it belongs to root and dates from the epoch.
pub(crate) struct Layer<W: Write> {
    archive: tar::Builder<W>,
    folders: BTreeSet<PathBuf>,
}

impl<W: Write> Layer<W> {
    /// Writes the layer that `fill` describes. Paths may be absolute; missing parents are added.
    pub fn write(output: W, fill: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        let mut layer = Self { archive: tar::Builder::new(output), folders: BTreeSet::new() };
        fill(&mut layer)?;
        layer.archive.finish()
    }

    pub fn folder(&mut self, path: impl AsRef<Path>, mode: u32) -> io::Result<()> {
        let path = self.place(path.as_ref())?;
        if path.as_os_str().is_empty() {
            return Ok(());
        }
        self.archive.append_data(&mut header(EntryType::Directory, mode, 0), &path, io::empty())?;
        self.folders.insert(path);
        Ok(())
    }

    pub fn file(
        &mut self,
        path: impl AsRef<Path>,
        mode: u32,
        size: u64,
        content: impl Read,
    ) -> io::Result<()> {
        let path = self.place(path.as_ref())?;
        let mut content = content.take(size);
        self.archive.append_data(
            &mut header(EntryType::Regular, mode, size),
            path,
            &mut content,
        )?;
        match content.limit() {
            0 => Ok(()),
            _ => Err(io::Error::other("a file shrank while it was being read")),
        }
    }

    pub fn copy(&mut self, from: &Path, to: impl AsRef<Path>, mode: u32) -> io::Result<()> {
        let file = File::open(from)?;
        self.file(to, mode, file.metadata()?.len(), file)
    }

    pub fn symlink(&mut self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> io::Result<()> {
        let path = self.place(path.as_ref())?;
        self.archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)
    }

    /// Adds the parents of `path`, and returns it as the archive spells it.
    fn place(&mut self, path: &Path) -> io::Result<PathBuf> {
        let path: PathBuf = path.strip_prefix("/").unwrap_or(path).components().collect();
        if let Some(parent) = path.parent().filter(|parent| !self.folders.contains(*parent)) {
            // An upper layer's folder hides the mode of the same folder below.
            self.folder(parent, if parent == Path::new("tmp") { 0o1777 } else { 0o755 })?;
        }
        Ok(path)
    }
}

pub(crate) fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}
