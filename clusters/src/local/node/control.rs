//! Carries out what pvcheck asks of a running node.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::unistd::Pid;
use pvcheck_model::error::{Context, Result};
use pvcheck_model::sync::lock;

use super::children::Children;
use super::{fail, relay};
use crate::Kubelet;
use crate::local::components::Component;
use crate::local::folder::Folder;
use crate::local::layout::{CONTROL_SOCKET, DONE, Node, REGISTRY_HOSTS, Request, shared};
use crate::network_mounts::{RELEASE_DEADLINE, RELEASE_SCRIPT};

const PULL_DEADLINE: Duration = Duration::from_secs(9 * 60);

pub struct Control {
    children: Arc<Children>,
    kubelet: Mutex<Option<Pid>>,
}

impl Control {
    /// Takes requests for as long as the node runs.
    pub fn serve(node: Node, children: Arc<Children>) -> Result<Arc<Self>> {
        const SERVING: &str = "listen for pvcheck's requests";
        let path = shared(&node.file(CONTROL_SOCKET));
        let requests = UnixListener::bind(&path).cannot(SERVING)?;
        // The private folder around the socket keeps other users out.
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).cannot(SERVING)?;
        let control = Arc::new(Self { children, kubelet: Mutex::default() });
        let server = control.clone();
        relay::serve(move || requests.accept(), move |(client, _)| server.answer(client));
        Ok(control)
    }

    pub fn set_kubelet(&self, wanted: Kubelet) -> Result<()> {
        let mut kubelet = lock(&self.kubelet);
        match (wanted, *kubelet) {
            (Kubelet::Running, None) => {
                *kubelet = Some(self.children.keep_running(Component::Kubelet, fail)?);
            }
            (Kubelet::Stopped, Some(running)) => {
                self.children.stop(running);
                *kubelet = None;
            }
            (Kubelet::Running, Some(_)) | (Kubelet::Stopped, None) => {}
        }
        Ok(())
    }

    fn answer(&self, mut client: UnixStream) -> io::Result<()> {
        let mut request = String::new();
        BufReader::new(&client).read_line(&mut request)?;
        let outcome = match serde_json::from_str(&request)? {
            Request::Pull(image) => self.pull(&image),
            Request::Kubelet(wanted) => self.set_kubelet(wanted),
            Request::ReleaseNetworkMounts => {
                self.children.run("busybox", &["sh", "-c", RELEASE_SCRIPT], RELEASE_DEADLINE)
            }
        };
        match outcome {
            Ok(()) => write!(client, "{DONE}"),
            Err(error) => write!(client, "{error}"),
        }
    }

    fn pull(&self, image: &str) -> Result<()> {
        let hosts = shared(REGISTRY_HOSTS);
        let arguments = ["--namespace=k8s.io", "images", "pull", "--hosts-dir", &hosts, image];
        self.children.run("ctr", &arguments, PULL_DEADLINE)
    }
}

/// Asks `node` from outside, and waits until it has done so.
pub fn release_network_mounts(folder: &Folder, node: Node) -> io::Result<()> {
    let mut socket = folder.with_socket(&node.file(CONTROL_SOCKET), UnixStream::connect)?;
    socket.set_read_timeout(Some(RELEASE_DEADLINE))?;
    writeln!(socket, "{}", serde_json::to_string(&Request::ReleaseNetworkMounts)?)?;
    socket.read_to_end(&mut Vec::new()).map(drop)
}
