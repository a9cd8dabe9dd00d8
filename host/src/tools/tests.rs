use tempfile::TempDir;

use super::*;

mod releases;

/// A machine whose PATH holds only the given shell scripts.
fn machine(scripts: &[(&str, &str)]) -> (TempDir, Tools) {
    let folder = tempfile::tempdir().unwrap();
    for (name, script) in scripts {
        // A file that this process had open for writing could be busy when another test forks.
        crate::command::Command::new("sh", std::time::Duration::from_secs(60))
            .args(["-c", r#"cat > "$0" && chmod +x "$0""#])
            .arg(folder.path().join(name))
            .stdin(format!("#!/bin/sh\n{script}\n"))
            .run(&Job::default())
            .unwrap();
    }
    let cache = Cache::at(&folder.path().join("cache")).unwrap();
    let tools =
        Tools { cache, search_path: vec![folder.path().to_owned()], downloads: Downloads::Off };
    (folder, tools)
}

#[test]
fn a_suitable_program_on_path_is_asked_for_its_version_once() {
    let (folder, tools) = machine(&[("helm", r#"echo >> "$0.asked"; echo v3.19.0"#)]);
    for _ in 0..2 {
        assert_eq!(tools.get(Tool::Helm, &Job::default()).unwrap(), folder.path().join("helm"));
    }
    assert_eq!(fs::read(folder.path().join("helm.asked")).unwrap(), b"\n");
}

#[test]
fn an_old_program_is_passed_over_for_a_fetch() {
    let (_folder, tools) = machine(&[("helm", "echo v2.17.0"), ("conda", "exit 1")]);
    assert_eq!(
        tools.status(Tool::Helm, &Job::default()).unwrap(),
        Status::Fetchable("conda-forge's kubernetes-helm 4.2.0".into())
    );
}

#[test]
fn without_a_client_the_error_says_what_to_install() {
    let (_folder, tools) = machine(&[("busybox", "")]);
    let message = tools.get(Tool::Busybox, &Job::default()).unwrap_err().to_string();
    assert!(message.contains("busybox is not statically linked"), "{message}");
    assert!(message.contains("apt-get (for the apt package busybox-static)"), "{message}");
}

#[test]
fn a_failed_fetch_tries_each_source_and_leaves_no_entry() {
    let (_folder, tools) =
        machine(&[("apt-get", "echo no mirror; exit 100"), ("mamba", "echo no channel; exit 1")]);
    let message = tools.get(Tool::Etcd, &Job::default()).unwrap_err().to_string();
    assert!(message.contains("no mirror") && message.contains("no channel"), "{message}");
    assert!(matches!(tools.status(Tool::Etcd, &Job::default()), Ok(Status::Fetchable(_))));
}

#[test]
fn an_unavailable_kubernetes_is_a_usage_error_that_lists_the_others() {
    let (_folder, tools) = machine(&[("micromamba", "")]);
    let error = tools.get(
        Tool::Kubernetes(
            (&"1.34.1".parse::<pvcheck_model::version::KubernetesVersion>().unwrap())
                .try_into()
                .unwrap(),
        ),
        &Job::default(),
    );
    assert!(matches!(error, Err(Error::Usage(message)) if message.contains("1.29.4, 1.30.3")));
}

#[test]
fn a_package_that_apt_lacks_is_not_promised() {
    let apt = r#"case "$*" in *"--simulate "*runc) echo "no such package"; exit 100; esac"#;
    let (_folder, tools) = machine(&[("apt-get", apt)]);
    let status = |tool| tools.confirmed_status(tool, &Job::default()).unwrap();
    assert!(matches!(status(Tool::Runc), Status::Missing(why) if why.contains("no such package")));
    assert_eq!(status(Tool::Containerd), Status::Fetchable("the apt package containerd".into()));
}

#[test]
fn a_kind_or_k3d_that_is_too_old_is_passed_over() {
    for (tool, old, new) in [(Tool::Kind, "0.31.0", "0.32.0"), (Tool::K3d, "5.6.0", "5.6.1")] {
        let is_taken = |version| {
            let (_folder, tools) = machine(&[(tool.programs()[0], &format!("echo v{version}"))]);
            tools.get(tool, &Job::default()).is_ok()
        };
        assert_eq!([old, new].map(is_taken), [false, true], "{tool}");
    }
}
