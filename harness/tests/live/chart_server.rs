//! Serves files, a chart repository and an OCI registry on loopback.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;

use flate2::write::GzEncoder;
use serde_json::json;
use sha2::{Digest, Sha256};

const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

#[derive(Default)]
pub struct Handle(BTreeMap<String, Vec<u8>>);

impl Handle {
    pub fn file(mut self, path: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.0.insert(path.to_owned(), contents.into());
        self
    }

    /// Publishes version 1.0.0 of a chart, in the repository `/repo` and as `/charts/NAME` over
    /// OCI.
    pub fn chart(self, name: &str, folder: &Path) -> Self {
        let mut archive =
            tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        archive.append_dir_all(name, folder).unwrap();
        let archive = archive.into_inner().unwrap().finish().unwrap();
        let entry =
            json!({"apiVersion": "v2", "name": name, "version": "1.0.0", "urls": ["chart.tgz"]});
        let index = json!({"apiVersion": "v1", "entries": {name: [entry]}});
        let config = json!({"apiVersion": "v2", "name": name, "version": "1.0.0"}).to_string();
        let blob = |kind: &str, bytes: &[u8]| {
            json!({
                "mediaType": format!("application/vnd.cncf.helm.{kind}"),
                "digest": digest(bytes),
                "size": bytes.len(),
            })
        };
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "config": blob("config.v1+json", config.as_bytes()),
            "layers": [blob("chart.content.v1.tar+gzip", &archive)],
        });
        let manifest = manifest.to_string();
        let oci = format!("/v2/charts/{name}");
        self.file("/repo/index.yaml", index.to_string())
            .file("/repo/chart.tgz", &*archive)
            .file(&format!("{oci}/tags/list"), json!({"tags": ["1.0.0"]}).to_string())
            .file(&format!("{oci}/manifests/1.0.0"), &*manifest)
            .file(&format!("{oci}/manifests/{}", digest(manifest.as_bytes())), manifest)
            .file(&format!("{oci}/blobs/{}", digest(config.as_bytes())), config)
            .file(&format!("{oci}/blobs/{}", digest(&archive)), archive)
    }

    /// Serves until the test process ends, and returns `HOST:PORT`.
    pub fn serve(self) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String =
                    lines.take_while(|line| !line.is_empty()).map(|line| line + " ").collect();
                // A client that has gone needs no answer.
                let _ = stream.write_all(&self.answer(&head));
            }
        });
        address
    }

    fn answer(&self, head: &str) -> Vec<u8> {
        let path = head.split([' ', '?']).nth(1).unwrap_or_default();
        let (status, body) =
            self.0.get(path).map_or(("404 Not Found", &[][..]), |body| ("200 OK", body));
        let kind =
            if path.contains("/manifests/") { OCI_MANIFEST } else { "application/octet-stream" };
        let (length, digest) = (body.len(), digest(body));
        let headers = format!(
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Type: {kind}\r\n\
             Content-Length: {length}\r\nDocker-Content-Digest: {digest}\r\n\r\n"
        );
        [headers.as_bytes(), if head.starts_with("HEAD") { &[] } else { body }].concat()
    }
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}
