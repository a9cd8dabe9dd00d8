//! Leaves the earlier installs out of the audit log of a cluster that is used again.

use std::io::{self, BufRead, BufReader, Read};

use pvcheck_kube::Client;
use pvcheck_model::evidence::MARKER_PATH;

type Log = Box<dyn Read + Send>;

/// Marks this moment with a request, and has `logs` begin after its record. Unlike a time, a record
/// needs no agreement between our clock and the cluster's.
pub async fn audit_from_now(client: &Client, logs: Vec<Log>) -> Vec<Log> {
    let marker = format!("{MARKER_PATH}/{:016x}", rand::random::<u64>());
    client.touch(&marker).await;
    logs.into_iter().map(|log| Box::new(After::new(&marker, log)) as Log).collect()
}

/// What follows the first line that holds a marker.
struct After<R> {
    /// It is taken once it has been passed.
    marker: Option<String>,
    log: BufReader<R>,
}

impl<R: Read> After<R> {
    fn new(marker: &str, log: R) -> Self {
        Self { marker: Some(marker.to_owned()), log: BufReader::new(log) }
    }
}

impl<R: Read> Read for After<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut line = Vec::new();
        while let Some(marker) = &self.marker {
            line.clear();
            if self.log.read_until(b'\n', &mut line)? == 0 {
                return Ok(0);
            }
            if String::from_utf8_lossy(&line).contains(marker) {
                self.marker = None;
            }
        }
        self.log.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_follows_the_marker_is_read() {
        let after = |log: &str| io::read_to_string(After::new("/m", log.as_bytes())).unwrap();
        assert_eq!(after("old\nget /m done\nnew\nget /m\n"), "new\nget /m\n");
        assert_eq!(after("old\nolder\n"), "");
    }
}
