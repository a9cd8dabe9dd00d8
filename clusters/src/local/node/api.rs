//! The init's own client for the API server.

use std::time::Duration;

use pvcheck_model::error::{Context, Result};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use crate::local::components::{ADMIN_CERTIFICATE, ADMIN_KEY, API_SERVER, CA};
use crate::local::layout::shared;

const DEADLINE: Duration = Duration::from_secs(5);

pub struct Api(ureq::Agent);

impl Api {
    pub fn new() -> Result<Self> {
        const READING: &str = "read the node's certificates";
        let read = |name| std::fs::read(shared(name)).cannot(READING);
        let certificate = |name| Certificate::from_pem(&read(name)?).cannot(READING);
        let key = PrivateKey::from_pem(&read(ADMIN_KEY)?).cannot(READING)?;
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&[certificate(CA)?]))
            .client_cert(Some(ClientCert::new_with_certs(&[certificate(ADMIN_CERTIFICATE)?], key)));
        let config = ureq::Agent::config_builder().tls_config(tls.build()).proxy(None);
        Ok(Self(config.timeout_global(Some(DEADLINE)).build().into()))
    }

    /// The body at `path`, or nothing if there is no such object.
    pub fn get(&self, path: &str) -> Result<Option<String>> {
        let response = self.0.get(format!("https://{API_SERVER}{path}")).call();
        match response.and_then(|mut response| response.body_mut().read_to_string()) {
            Err(ureq::Error::StatusCode(404)) => Ok(None),
            body => body.map(Some).cannot(format_args!("get {path}")),
        }
    }
}
