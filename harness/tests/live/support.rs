//! A scratch project in which to run `pvcheck`, and what a run left there.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pvcheck_model::finding::Finding;
use pvcheck_model::record::{CaseRecord, CellRecord, RunRecord, Status};
use tempfile::TempDir;

/// The flags of a run that needs no container engine and reaches no registry.
pub const LOCAL: [&str; 4] = ["--cluster", "local", "--pull", "never"];

/// A working folder of a test's own, with a temporary folder of its own.
pub struct Project {
    folder: Arc<TempDir>,
}

impl Project {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("pvcheck-test-").tempdir().unwrap();
        fs::create_dir(folder.path().join("tmp")).unwrap();
        Self { folder: Arc::new(folder) }
    }

    /// A project whose `variant.yaml` holds `keys`, after the version.
    pub fn with_variant(keys: &str) -> Self {
        Self::new().file("variant.yaml", &format!("version: 1\n{keys}"))
    }

    pub fn file(self, name: &str, contents: &str) -> Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    /// Copies all the files below `source` to the folder `name`.
    pub fn folder(self, name: &str, source: &str) -> Self {
        files_below(source.as_ref()).iter().fold(self, |project, file| {
            let below = file.strip_prefix(source).unwrap().display();
            project.file(&format!("{name}/{below}"), &fs::read_to_string(file).unwrap())
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `pvcheck` with exactly these arguments.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("env");
        command
            // The tests may run under `nohup`, which pvcheck would inherit and obey.
            .args(["--default-signal=HUP", env!("CARGO_BIN_EXE_pvcheck")])
            .args(args)
            .current_dir(self.folder.path())
            .env("TMPDIR", self.path("tmp"))
            .env_remove("GITHUB_ACTIONS");
        command
    }

    /// Runs `pvcheck run` on a local cluster, to its end.
    pub fn run(&self, args: &[&str]) -> Finished {
        self.pvcheck(&[&["run"], &LOCAL[..], args].concat())
    }

    /// Runs `pvcheck` with exactly these arguments, to its end.
    pub fn pvcheck(&self, args: &[&str]) -> Finished {
        self.start(self.command(args)).finish()
    }

    pub fn start(&self, mut command: Command) -> Running {
        let errors = tempfile::tempfile().unwrap();
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(errors.try_clone().unwrap())
            .spawn()
            .unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        Running { child, stdout, errors, output: String::new(), folder: self.folder.clone() }
    }
}

/// A `pvcheck` that is still running. Dropping it interrupts it.
pub struct Running {
    child: Child,
    stdout: BufReader<ChildStdout>,
    errors: fs::File,
    output: String,
    folder: Arc<TempDir>,
}

impl Running {
    /// Reads on until a line holds `text`, and returns that line.
    pub fn await_line(&mut self, text: &str) -> String {
        loop {
            let mut line = String::new();
            assert!(
                self.stdout.read_line(&mut line).unwrap() > 0,
                "no line held {text:?}:\n{}",
                self.output
            );
            self.output += &line;
            if line.contains(text) {
                return line;
            }
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn finish(mut self) -> Finished {
        self.stdout.read_to_string(&mut self.output).unwrap();
        let code = self.child.wait().unwrap().code();
        std::io::Seek::rewind(&mut self.errors).unwrap();
        self.errors.read_to_string(&mut self.output).unwrap();
        let out = self.folder.path().join("pvcheck-results");
        let record = pvcheck_reports::read_run(&out).unwrap_or_default();
        Finished {
            code,
            output: std::mem::take(&mut self.output),
            record,
            out,
            _folder: self.folder.clone(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            self.signal(Signal::SIGTERM);
            let _ = std::io::copy(&mut self.stdout, &mut std::io::sink());
            let _ = self.child.wait();
        }
    }
}

pub struct Finished {
    pub code: Option<i32>,
    /// Standard output, then standard error.
    pub output: String,
    /// `pvcheck-results/run.json`. It has no cells if it was not written.
    pub record: RunRecord,
    pub out: PathBuf,
    /// Keeps the reports readable after the project has been dropped.
    _folder: Arc<TempDir>,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.output);
        self
    }

    /// The only cell.
    #[track_caller]
    pub fn cell(&self) -> &CellRecord {
        assert_eq!(self.record.cells.len(), 1, "{}", self.output);
        &self.record.cells[0]
    }

    /// The cases, in any cell, that have this name or are of this scenario. There is at least one.
    #[track_caller]
    pub fn cases(&self, name: &str) -> Vec<&CaseRecord> {
        let all = self.record.cells.iter().flat_map(|cell| &cell.cases);
        let found: Vec<_> = all.filter(|case| case.name == name || case.scenario == name).collect();
        assert!(!found.is_empty(), "no case {name}:\n{}", self.output);
        found
    }

    /// Asserts that each such case ended with `status`, and returns the first.
    #[track_caller]
    pub fn ended(&self, name: &str, status: Status) -> &CaseRecord {
        let cases = self.cases(name);
        for case in &cases {
            assert_eq!(case.status, status, "{}: {}\n{}", case.name, case.message, self.output);
        }
        cases[0]
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.record.cells.iter().flat_map(|cell| &cell.findings)
    }

    /// Every file that the run wrote, with its text.
    pub fn files(&self) -> Vec<(PathBuf, String)> {
        files_below(&self.out)
            .into_iter()
            .map(|path| {
                (path.clone(), String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned())
            })
            .collect()
    }
}

pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

/// Writes an image with no files, as `docker save` would.
pub fn write_empty_image(path: &Path, name: &str) {
    const EMPTY_LAYER: &str =
        "sha256:5f70bf18a086007016e948b04aed3b82103a36bea41755b6cddfaf10ace3c6ef";
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let config = serde_json::json!({
        "architecture": architecture,
        "os": "linux",
        "rootfs": {"type": "layers", "diff_ids": [EMPTY_LAYER]},
    });
    let manifest =
        serde_json::json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
    let mut archive = tar::Builder::new(fs::File::create(path).unwrap());
    for (name, bytes) in [
        ("config.json", config.to_string().into_bytes()),
        ("layer.tar", vec![0; 1024]),
        ("manifest.json", manifest.to_string().into_bytes()),
    ] {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    archive.finish().unwrap();
}

/// Asks until `holds` is true, and fails if that takes longer than a first fetch could.
#[track_caller]
pub fn eventually(awaited: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(180), "gave up on {awaited}");
        std::thread::sleep(Duration::from_millis(250));
    }
}
