//! Fetches a manifest by URL, and tells a wrong address from a server that is down.

use std::io::Read;
use std::net::IpAddr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use pvcheck_host::Job;
use pvcheck_model::error::{Error, Result};
use pvcheck_model::input::MAX_FILE_BYTES;
use ureq::http::Uri;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(60);
const CANCEL_CHECK: Duration = Duration::from_millis(50);

/// A URL without its user, password and query, any of which may be a secret.
pub fn without_credentials(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let rest = rest.split('?').next().unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or_default())
}

pub(super) fn is_loopback(url: &str) -> bool {
    let uri = url.parse::<Uri>().unwrap_or_default();
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Reads at most one byte more than a file may have, so that the caller can tell that it is too
/// long.
pub(super) fn get(url: &str, job: &Job) -> Result<Vec<u8>> {
    job.step(format!("fetch {}", without_credentials(url)));
    let (sender, answer) = mpsc::channel();
    let url = url.to_owned();
    // The request cannot be cancelled, so it is left to run out on a thread of its own.
    std::thread::spawn(move || sender.send(request(&url).map_err(|error| explain(&url, error))));
    loop {
        job.check()?;
        match answer.recv_timeout(CANCEL_CHECK) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Timeout) => {}
            Err(lost) => return Err(Error::Environment(format!("a download failed: {lost}"))),
        }
    }
}

fn request(url: &str) -> Result<Vec<u8>, ureq::Error> {
    let mut config = ureq::Agent::config_builder()
        .timeout_connect(Some(CONNECT_DEADLINE))
        .timeout_global(Some(DEADLINE));
    if is_loopback(url) {
        config = config.proxy(None);
    }
    let response = config.build().new_agent().get(url).call()?;
    let mut bytes = Vec::new();
    response.into_body().into_reader().take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn explain(url: &str, error: ureq::Error) -> Error {
    let url = without_credentials(url);
    match error {
        ureq::Error::StatusCode(code @ 400..500) if ![408, 429].contains(&code) => {
            Error::Usage(format!("{url}: the server answered with status {code}"))
        }
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => Error::Usage(format!("{url}: not a URL")),
        other => Error::Environment(format!("cannot fetch {url}: {other}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_cut_from_a_url() {
        assert_eq!(without_credentials("https://me:p@ss@host/a@b?token=t"), "https://host/a@b");
    }

    #[test]
    fn only_this_machine_is_loopback() {
        let hosts = ["localhost:5000", "127.0.0.1", "[::1]:1", "localhost.example.com"];
        assert_eq!(
            hosts.map(|host| is_loopback(&format!("oci://{host}/a"))),
            [true, true, true, false]
        );
    }
}
