//! Process 1 of the node: isolates itself, starts the components in order, and ends when one does.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use pvcheck_host::Job;
use pvcheck_model::error::{Context, Error, Result};
use pvcheck_model::output::write_atomically;

use super::api::Api;
use super::children::Children;
use super::{cgroups, dns, relay, root, supervisor};
use crate::local::components::{CONTAINERD_SOCKET, Component, ETCD_SOCKET};
use crate::local::folder::Folder;
use crate::local::layout::{
    API_ADDRESS, API_PORT, FAILURE, MANIFEST, MIRROR_PORT, MIRROR_SOCKET, Manifest, NODE_ADDRESS,
    NODE_NAME, PORT, PULL_SOCKET, PULLED, REGISTRY_HOSTS, SANDBOX_ARCHIVE, SERVICE_RANGE, shared,
};
use crate::local::poll;

const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWNS
    .union(CloneFlags::CLONE_NEWNET)
    .union(CloneFlags::CLONE_NEWUTS)
    .union(CloneFlags::CLONE_NEWIPC)
    .union(CloneFlags::CLONE_NEWCGROUP);
const STEP_DEADLINE: Duration = Duration::from_secs(2 * 60);
const PULL_DEADLINE: Duration = Duration::from_secs(9 * 60);

/// Fails if this process could not make a node. It leaves nothing behind.
pub fn check() -> Result<()> {
    cgroups::locate("pvcheck")?;
    unshare(NAMESPACES).map_err(|error| {
        Error::Environment(format!(
            "cannot make namespaces for the local node ({error}): root needs CAP_SYS_ADMIN, \
             which a container has only when it is privileged"
        ))
    })
}

/// Returns only on failure.
pub fn run(folder: &Folder) -> Result<()> {
    let (children, entrance) =
        isolate(folder).inspect_err(|error| supervisor::report(folder, &error.to_string()))?;
    if let Err(error) = boot(&children, entrance) {
        fail(error);
    }
    loop {
        std::thread::park();
    }
}

/// Records the cause and ends the node.
fn fail(error: Error) {
    // The supervisor reports the exit if this cannot be written.
    let _ = write_atomically(Path::new(&shared(FAILURE)), error.to_string().as_bytes());
    std::process::exit(1);
}

/// Leaves the machine's namespaces, taking along a listener on its loopback.
fn isolate(folder: &Folder) -> Result<(Arc<Children>, TcpListener)> {
    const ISOLATING: &str = "isolate the node";
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).cannot(ISOLATING)?;
    // The supervisor's mask would otherwise pass to every container.
    SigSet::empty().thread_set_mask().cannot(ISOLATING)?;
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).cannot(ISOLATING)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files.min(1 << 20), most_files).cannot(ISOLATING)?;
    let manifest = fs::read(folder.shared(MANIFEST)).cannot(ISOLATING)?;
    let manifest: Manifest = serde_json::from_slice(&manifest).cannot(ISOLATING)?;
    let entrance = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).cannot("listen on 127.0.0.1")?;

    let cgroups = cgroups::planned(folder)?;
    cgroups.iter().try_for_each(|cgroup| cgroups::join(&cgroup.path))?;
    unshare(NAMESPACES).cannot("make the node's namespaces")?;
    for cgroup in cgroups.iter().filter(|cgroup| cgroup.hierarchy.is_none()) {
        cgroups::hand_down(&cgroup.path)?;
    }
    nix::unistd::sethostname(NODE_NAME).cannot(ISOLATING)?;
    root::enter(folder, &manifest, &cgroups)?;
    Ok((Children::new(manifest.libraries.len()), entrance))
}

fn boot(children: &Arc<Children>, entrance: TcpListener) -> Result<()> {
    let start = |component| children.keep_running(component, fail);
    network(children)?;
    start(Component::Etcd)?;
    start(Component::Containerd)?;
    // A client that comes too early backs off for a second or more.
    await_socket("etcd", &shared(ETCD_SOCKET))?;
    start(Component::KubeApiserver)?;
    await_socket("containerd", CONTAINERD_SOCKET)?;
    serve_images(children)?;

    let api = Api::new()?;
    poll("kube-apiserver", STEP_DEADLINE, &Job::default(), || {
        Ok(api.get("/readyz").ok().flatten())
    })?;
    [
        Component::Kubelet,
        Component::KubeControllerManager,
        Component::KubeScheduler,
        Component::KubeProxy,
    ]
    .into_iter()
    .try_for_each(start)?;
    let names = UdpSocket::bind((NODE_ADDRESS, 53)).cannot("serve the cluster's names")?;
    std::thread::spawn(move || dns::serve(&names, &|path| api.get(path)));

    let port = entrance.local_addr().cannot("find the relay's port")?.port();
    relay::relay::<TcpStream>(entrance, || {
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, API_PORT))?;
        server.set_nodelay(true).map(|()| server)
    });
    write_atomically(Path::new(&shared(PORT)), port.to_string().as_bytes())
        .cannot("announce the relay's port")
}

fn network(children: &Children) -> Result<()> {
    for command in [
        "ip link set lo up".to_owned(),
        format!("ip address add {NODE_ADDRESS}/32 dev lo"),
        format!("ip address add {API_ADDRESS}/32 dev lo"),
        // With no default route, the node's own calls to a Service would never reach its rules.
        format!("ip route add {SERVICE_RANGE} dev lo src {NODE_ADDRESS}"),
    ] {
        children.run("busybox", &command.split(' ').collect::<Vec<_>>(), STEP_DEADLINE)?;
    }
    Ok(())
}

fn await_socket(server: &str, path: &str) -> Result<()> {
    poll(server, STEP_DEADLINE, &Job::default(), || Ok(UnixStream::connect(path).ok().map(drop)))
}

/// Connects containerd to pvcheck's mirror, takes pvcheck's requests to pull, and loads the
/// sandbox.
fn serve_images(children: &Arc<Children>) -> Result<()> {
    const SERVING: &str = "serve the node's images";
    let mirror = TcpListener::bind((Ipv4Addr::LOCALHOST, MIRROR_PORT)).cannot(SERVING)?;
    relay::relay::<UnixStream>(mirror, || UnixStream::connect(shared(MIRROR_SOCKET)));

    let archive = shared(SANDBOX_ARCHIVE);
    children.run("ctr", &["--namespace=k8s.io", "images", "import", &archive], STEP_DEADLINE)?;

    let requests = UnixListener::bind(shared(PULL_SOCKET)).cannot(SERVING)?;
    // The private folder around the socket keeps other users out.
    fs::set_permissions(shared(PULL_SOCKET), fs::Permissions::from_mode(0o666)).cannot(SERVING)?;
    let children = children.clone();
    relay::serve(move || requests.accept(), move |(client, _)| pull(&children, client));
    Ok(())
}

fn pull(children: &Children, mut client: UnixStream) -> io::Result<()> {
    let mut image = String::new();
    BufReader::new(&client).read_line(&mut image)?;
    let hosts = shared(REGISTRY_HOSTS);
    let arguments = ["--namespace=k8s.io", "images", "pull", "--hosts-dir", &hosts, image.trim()];
    match children.run("ctr", &arguments, PULL_DEADLINE) {
        Ok(()) => write!(client, "{PULLED}"),
        Err(error) => write!(client, "{error}"),
    }
}
