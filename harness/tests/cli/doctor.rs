//! `pvcheck doctor`, on a PATH that holds only scripts.

use std::process::Command;

use crate::support::Project;

const DOCKER: (&str, &str) = ("docker", "echo Docker version 28.0.0");
const KIND: (&str, &str) = ("kind", "echo kind v0.33.0");
const K3D: (&str, &str) = ("k3d", "echo k3d version v5.9.0");

/// What `doctor` says of `provider`: its verdict, and then its needs.
fn report(provider: &str, scripts: &[(&str, &str)], mirror: &str) -> String {
    let project = Project::new();
    for (name, script) in scripts {
        // A file that this process had open for writing could be busy when another test forks.
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#;
        let written =
            Command::new("sh").args(["-c", write]).arg(project.path(name)).arg(script).status();
        assert!(written.unwrap().success());
    }
    let mut doctor = Command::new(env!("CARGO_BIN_EXE_pvcheck"));
    doctor.arg("doctor").env_remove("KIND_EXPERIMENTAL_PROVIDER");
    doctor.env("PATH", project.path("")).env("PVCHECK_CACHE", project.path("cache"));
    doctor.env("PVCHECK_RELEASE_MIRROR", mirror);
    let output = project.start(doctor).finish().output;
    let title = format!("--cluster {provider}: ");
    let section = output.split("\n\n").find_map(|section| section.strip_prefix(&title));
    section.unwrap_or_else(|| panic!("{output}")).to_owned()
}

#[test]
fn it_says_can_run_only_of_what_can() {
    let go = ("go", "echo go1.26.3");
    let nothing_listens = "http://127.0.0.1:1";
    for (scripts, mirror, verdict, detail) in [
        (&[DOCKER, KIND][..], "none", "can run", "docker"),
        (&[DOCKER, go], "none", "can run once its tools are fetched", "Go module"),
        (&[DOCKER], "none", "cannot run", "found no kind"),
        (&[DOCKER], nothing_listens, "cannot run", "$PVCHECK_RELEASE_MIRROR/github.com/"),
        (&[DOCKER], "no URL", "cannot run", "PVCHECK_RELEASE_MIRROR must be"),
        (&[KIND], "none", "cannot run", "no container engine answers"),
    ] {
        let report = report("kind", scripts, mirror);
        assert!(report.lines().next() == Some(verdict) && report.contains(detail), "{report}");
    }
}

#[test]
fn podman_behind_the_docker_command_is_driven_as_podman() {
    // The first is the script that distributions ship, and the second a link.
    for version in ["echo podman version 5.4.2", "echo docker version 5.4.2"] {
        let scripts = [("docker", version), ("podman", ""), KIND, K3D];
        let kind = report("kind", &scripts, "none");
        assert!(kind.starts_with("can run\n") && kind.contains(" podman\n"), "{kind}");
        let k3d = report("k3d", &scripts, "none");
        assert!(k3d.starts_with("cannot run") && k3d.contains("is podman here"), "{k3d}");
    }
}
