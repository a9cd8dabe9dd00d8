//! Notices when files change.
//!
//! It compares their metadata from time to time. That also works on the network and container
//! mounts that send no notifications, and whichever way an editor replaces a file.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use walkdir::{DirEntry, WalkDir};

/// The least time between two looks. It is also how long a save must be over to count.
const PAUSE: Duration = Duration::from_millis(100);
/// A large tree is looked at less often, so that looking takes at most this part of a core.
const LOOKING_SHARE: u32 = 10;
/// What editors, merges and redirected output leave beside the sources.
const IGNORED_ENDINGS: [&str; 9] =
    ["~", "#", ".swp", ".swx", ".tmp", ".orig", ".bak", ".log", ".out"];
/// Build output, and the file with which Vim tests whether it may write to a folder.
const IGNORED_NAMES: [&str; 3] = ["target", "node_modules", "4913"];

/// For each file, what changes whenever its content does.
type Stamps = BTreeMap<PathBuf, (u64, u64, i64, i64)>;

/// Files and folders, with how they were when they were last taken as read.
pub struct Files {
    tree: Arc<Tree>,
    seen: Stamps,
}

struct Tree {
    roots: BTreeSet<PathBuf>,
    /// The results folder, which may lie within a root.
    out: PathBuf,
}

impl Files {
    pub fn new(roots: BTreeSet<PathBuf>, out: PathBuf) -> Self {
        let tree = Arc::new(Tree { roots, out });
        Self { seen: tree.stamps(), tree }
    }

    /// Watches other `roots`. A change to a file that was watched before is not lost.
    pub fn move_to(&mut self, roots: BTreeSet<PathBuf>) {
        let mut moved = Self::new(roots, self.tree.out.clone());
        for (path, stamp) in &mut moved.seen {
            *stamp = self.seen.get(path).copied().unwrap_or(*stamp);
        }
        *self = moved;
    }

    pub fn roots(&self) -> &BTreeSet<PathBuf> {
        &self.tree.roots
    }

    /// Returns once any file differs from how it was seen.
    pub async fn changed(&self) {
        loop {
            let clock = Instant::now();
            if self.look().await != self.seen {
                return;
            }
            tokio::time::sleep(PAUSE.max(clock.elapsed() * LOOKING_SHARE)).await;
        }
    }

    /// Waits for a change and for its end, and returns the files that it made, changed or removed.
    pub async fn take_changes(&mut self) -> BTreeSet<PathBuf> {
        self.changed().await;
        let mut now = self.look().await;
        loop {
            tokio::time::sleep(PAUSE).await;
            if std::mem::replace(&mut now, self.look().await) == now {
                break;
            }
        }
        let before = std::mem::replace(&mut self.seen, now);
        let paths = before.keys().chain(self.seen.keys());
        paths.filter(|path| before.get(*path) != self.seen.get(*path)).cloned().collect()
    }

    async fn look(&self) -> Stamps {
        let tree = self.tree.clone();
        let stamps = tokio::task::spawn_blocking(move || tree.stamps()).await;
        stamps.unwrap_or_else(|_| self.seen.clone())
    }
}

impl Tree {
    fn stamps(&self) -> Stamps {
        let out = self.out.canonicalize().ok();
        let is_source = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy();
            let is_ignored = name.starts_with('.') && name != ".helmignore"
                || IGNORED_NAMES.contains(&&*name)
                || IGNORED_ENDINGS.iter().any(|ending| name.ends_with(ending))
                || entry.file_type().is_dir() && entry.path().canonicalize().ok() == out;
            entry.depth() == 0 || !is_ignored
        };
        let walks = self.roots.iter().map(|root| WalkDir::new(root).follow_links(true));
        let entries = walks.flat_map(|walk| walk.into_iter().filter_entry(is_source)).flatten();
        let stamp = |entry: DirEntry| {
            let file = entry.metadata().ok().filter(|it| it.is_file())?;
            Some((entry.into_path(), (file.ino(), file.len(), file.mtime(), file.mtime_nsec())))
        };
        entries.filter_map(stamp).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[tokio::test]
    async fn only_sources_that_are_made_changed_or_removed_count() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let write = |name: &str, text: &str| {
            fs::create_dir_all(path(name).parent().unwrap()).unwrap();
            fs::write(path(name), text).unwrap();
        };
        ["a/kept.yaml", "a/edited.yaml", "a/gone.yaml"].into_iter().for_each(|it| write(it, "1"));
        let roots = BTreeSet::from([path("a"), path("not-yet.yaml")]);
        let mut files = Files::new(roots.clone(), path("a/results"));

        for ignored in ["a/.git/HEAD", "a/kept.yaml~", "a/run.log", "a/results/run.json", "other"] {
            write(ignored, "1");
        }
        assert_eq!(files.look().await, files.seen);

        write("a/edited.yaml", "22");
        files.move_to(roots);
        write("not-yet.yaml", "1");
        fs::remove_file(path("a/gone.yaml")).unwrap();
        let changed = ["a/edited.yaml", "a/gone.yaml", "not-yet.yaml"].map(path);
        assert_eq!(files.take_changes().await, changed.into());
        assert_eq!(files.look().await, files.seen);
    }
}
