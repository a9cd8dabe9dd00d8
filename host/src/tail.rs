//! Follows a log file as it grows and is rotated.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

const GROWTH_CHECK: Duration = Duration::from_millis(20);
/// How far back to look for the start of an unfinished line.
const LONGEST_LINE: u64 = 1 << 20;

/// A read blocks until the file has more, and ends once the writer is done.
#[derive(Clone)]
pub struct Tail {
    path: PathBuf,
    file: Arc<File>,
    position: u64,
    /// Whether the file may be moved away and begun anew. Otherwise that is an error.
    may_rotate: bool,
    is_done: Arc<dyn Fn() -> bool + Send + Sync>,
}

impl Tail {
    /// Reads the whole of a file that is never rotated.
    pub fn from_start(
        path: &Path,
        is_done: impl Fn() -> bool + Send + Sync + 'static,
    ) -> io::Result<Self> {
        // Opening a pipe would block.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("an audit log must be a regular file"));
        }
        let (file, is_done) = (Arc::new(File::open(path)?), Arc::new(is_done));
        Ok(Self { path: path.to_owned(), file, position: 0, may_rotate: false, is_done })
    }
    /// Starts after the last whole line that the file has now.
    pub fn from_end(
        path: &Path,
        is_done: impl Fn() -> bool + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let tail = Self::from_start(path, is_done)?;
        let length = tail.file.metadata()?.len();
        let start = length.saturating_sub(LONGEST_LINE);
        let mut end = vec![0; (length - start) as usize];
        tail.file.read_exact_at(&mut end, start)?;
        let whole = end.iter().rposition(|byte| *byte == b'\n').map_or(0, |newline| newline + 1);
        Ok(Self { position: start + whole as u64, may_rotate: true, ..tail })
    }

    /// The file to read from its start once this one is exhausted, if the log has been rotated.
    fn successor(&self) -> io::Result<Option<File>> {
        let named = match File::open(&self.path) {
            // The old file has been moved and the new one is yet to come.
            Err(error) if self.may_rotate && error.kind() == io::ErrorKind::NotFound => {
                return Ok(None);
            }
            other => other?,
        };
        let stat = named.metadata()?;
        let replaced = stat.ino() != self.file.metadata()?.ino();
        if replaced && !self.may_rotate {
            return Err(io::Error::other("it was replaced"));
        }
        if !replaced && stat.len() < self.position {
            // Records that came just before the cut may never have been read.
            return Err(io::Error::other("it was cut short, as by logrotate's copytruncate"));
        }
        // The writer keeps to a moved file until it has written to the new one.
        Ok((replaced && stat.len() > 0).then_some(named))
    }
}

impl Read for Tail {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            // Both are asked before the read, so that nothing written in between is lost.
            let done = (self.is_done)();
            let successor = self
                .successor()
                .or_else(|error| if done && !self.may_rotate { Ok(None) } else { Err(error) })?;
            let read = self.file.read_at(buffer, self.position)?;
            self.position += read as u64;
            match successor {
                _ if read > 0 || buffer.is_empty() => return Ok(read),
                Some(file) => (self.file, self.position) = (Arc::new(file), 0),
                None if done => return Ok(0),
                None => std::thread::sleep(GROWTH_CHECK),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::*;

    #[test]
    fn only_new_lines_are_read_across_a_move_and_a_cut_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("audit.log");
        let mut first = File::create(&path).unwrap();
        first.write_all(b"old\nha").unwrap();
        let mut follower = Tail::from_end(&path, || true).unwrap();
        let mut so_far = || io::read_to_string(&mut follower);

        fs::rename(&path, folder.path().join("audit.log.1")).unwrap();
        first.write_all(b"lf\n").unwrap();
        fs::write(&path, "after the move\n").unwrap();
        assert_eq!(so_far().unwrap(), "half\nafter the move\n");

        fs::write(&path, "cut\n").unwrap();
        assert!(so_far().unwrap_err().to_string().contains("cut short"));
    }

    #[test]
    fn a_cut_log_fails_and_a_stopped_writer_ends_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "record\n").unwrap();
        let stopped = tokio_util::sync::CancellationToken::new();
        let seen = stopped.clone();
        let mut log = Tail::from_start(file.path(), move || seen.is_cancelled()).unwrap();
        assert_eq!(log.read(&mut [0; 64]).unwrap(), 7);
        fs::write(&file, "").unwrap();
        assert!(log.read(&mut [0; 64]).unwrap_err().to_string().contains("cut short"));
        stopped.cancel();
        assert_eq!(log.read(&mut [0; 64]).unwrap(), 0);
    }
}
