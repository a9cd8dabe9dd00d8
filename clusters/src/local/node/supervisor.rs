//! Keeps the node for as long as it is wanted, and then removes every trace of it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::{Mode, umask};
use pvcheck_model::error::{Context, Error, Result};
use pvcheck_model::output::write_atomically;

use super::{Action, FAILED, NODE_COMMAND, cgroups, children, loop_devices};
use crate::local::folder::Folder;
use crate::local::layout::{FAILURE, LOGS};

/// How often the supervisor looks at its owner, its node and its signals.
const WATCH: Duration = Duration::from_millis(50);

/// Starts the supervisor, and returns once it no longer depends on this process or on sudo.
pub fn start(folder: &Folder) -> Result<()> {
    const STARTING: &str = "start the node's supervisor";
    // The user's own mask could keep the user from reading what root writes.
    umask(Mode::from_bits_truncate(0o022));
    let log_path = folder.shared(LOGS).join("node.log");
    let log = File::options().create(true).append(true).open(&log_path).cannot(STARTING)?;
    let supervisor = again(Action::Supervise, folder).stdout(Stdio::piped()).stderr(log).spawn();
    match supervisor.cannot(STARTING)?.stdout.map(|mut said| said.read_exact(&mut [0])) {
        Some(Ok(())) => Ok(()),
        _ => Err(Error::Environment(children::last_lines(&log_path).replace(FAILED, ""))),
    }
}

pub fn supervise(folder: &Folder) -> Result<()> {
    const DETACHING: &str = "detach the node's supervisor";
    nix::unistd::setsid().cannot(DETACHING)?;
    let stops = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    stops.thread_block().cannot(DETACHING)?;
    let signals = SignalFd::with_flags(&stops, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
        .cannot(DETACHING)?;
    let lock = folder.supervisor_lock().cannot(DETACHING)?;
    lock.lock().cannot(DETACHING)?;
    // Only the end of this process frees the lock, so whoever waits for it finds nothing left.
    std::mem::forget(lock);
    // If nobody listens, the owner is gone too, which the loop below sees.
    let _ = writeln!(std::io::stdout());

    let cgroups = cgroups::plan(folder)?;
    let mut init = cgroups::create(&cgroups)
        .and_then(|()| spawn_init(folder))
        .inspect_err(|error| report(folder, &error.to_string()))
        .ok();
    while (folder.has_owner() || folder.keep_marker().exists())
        && !matches!(signals.read_signal(), Ok(Some(_)))
    {
        if let Some(Ok(Some(status))) = init.as_mut().map(Child::try_wait) {
            report(folder, &format!("its init ended ({status})"));
            init = None;
        }
        std::thread::sleep(WATCH);
    }
    if let Some(init) = &mut init {
        init.kill().cannot("stop the node")?;
    }
    // The list in the folder is not relied on: a user may stop a kept node by deleting the folder.
    cgroups::remove(&cgroups)?;
    if let Some(init) = &mut init {
        init.wait().cannot("wait for the node")?;
    }
    remove_files(folder)
}

pub fn remove(folder: &Folder) -> Result<()> {
    cgroups::remove(&cgroups::planned(folder)?)?;
    remove_files(folder)
}

/// Records why the node stopped, unless a cause is known already.
pub fn report(folder: &Folder, cause: &str) {
    if !folder.shared(FAILURE).exists() && folder.shared("").exists() {
        // On a full disk, pvcheck still finds that the API server is gone.
        let _ = write_atomically(&folder.shared(FAILURE), cause.as_bytes());
    }
}

fn remove_files(folder: &Folder) -> Result<()> {
    loop_devices::detach_below(&folder.root());
    // Root's files go first, so that whatever an interruption leaves is the user's to remove.
    for path in [&folder.root(), folder.path()].into_iter().filter(|path| path.exists()) {
        fs::remove_dir_all(path).cannot(format_args!("remove {}", path.display()))?;
    }
    Ok(())
}

fn spawn_init(folder: &Folder) -> Result<Child> {
    const SPAWNING: &str = "start the node's init";
    let own = File::open("/proc/self/ns/pid").cannot(SPAWNING)?;
    unshare(CloneFlags::CLONE_NEWPID).cannot(SPAWNING)?;
    let init = again(Action::Init, folder).stdout(Stdio::null()).spawn();
    // Later children belong on the machine again.
    setns(own, CloneFlags::CLONE_NEWPID).cannot(SPAWNING)?;
    init.cannot(SPAWNING)
}

/// The running program once more, even if its file has been replaced since.
fn again(action: Action, folder: &Folder) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("pvcheck").args([NODE_COMMAND, action.into()]).arg(folder.path());
    command.current_dir("/").stdin(Stdio::null());
    // Pods that share the node's processes can read this environment.
    command.env_clear().env("PATH", children::SYSTEM_PATH);
    command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
    command
}
