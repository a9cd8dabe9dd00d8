//! Carries out `docs/tutorial.md`.

use std::path::Path;
use std::process::Command;

use crate::support::{LOCAL, Project};

pub const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/folders");
const TUTORIAL: &str = include_str!("../../../docs/tutorial.md");

/// The text of each fenced block of this `language`.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// Runs one line of shell, in which `pvcheck run` takes a local cluster and asks no registry.
fn shell(project: &Project, line: &str, last_code: i32) -> (i32, String) {
    let local = format!("pvcheck run {}", LOCAL.join(" "));
    let programs = Path::new(env!("CARGO_BIN_EXE_pvcheck")).parent().unwrap();
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("(exit {last_code}); {}", line.replace("pvcheck run", &local))])
        .current_dir(project.path(""))
        .env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()))
        .env("TMPDIR", project.path("tmp"))
        .env_remove("GITHUB_ACTIONS");
    let finished = project.start(command).finish();
    (finished.code.unwrap(), finished.output)
}

/// Each line that the page shows must be printed, in that order. `…` stands for any text.
#[test]
fn every_command_of_the_tutorial_prints_what_the_page_shows() {
    let project = Project::new().folder("examples/folders", EXAMPLE);
    let commands = blocks(TUTORIAL, "console").concat();
    let (mut code, mut count) = (0, 0);
    for session in format!("\n{commands}").split("\n$ ").skip(1) {
        let (line, shown) = session.split_once('\n').unwrap_or((session, ""));
        let output;
        (code, output) = shell(&project, line, code);
        let mut rest = &*output;
        for piece in shown.split(['\n', '…']).map(str::trim).filter(|it| !it.is_empty()) {
            let found = rest.split_once(piece);
            rest = found.unwrap_or_else(|| panic!("`{line}` lacks {piece:?}:\n{output}")).1;
        }
        count += 1;
    }
    assert_eq!((code, count > 5), (0, true));
}
