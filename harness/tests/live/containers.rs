//! The real kind and k3d on a real Docker engine. The node images are the rig's, not the stock
//! ones.

use nix::sys::signal::Signal;
use pvcheck_model::finding::Kind;
use pvcheck_model::image::ImageSource;
use pvcheck_model::record::Status;

use crate::rig::{self, Rig};
use crate::support::{Finished, Project};

const BROKEN_ROLE: &str = "base: csi-reference\npatches:
  - target: {kind: ClusterRole, name: csi-reference-provisioner}
    revoke: [create persistentvolumes]";
const SCENARIOS: [&str; 4] = ["--scenario", "claim-lifecycle", "--scenario", "snapshot-restore"];
const NOTHING: [&str; 0] = [];

/// A project whose `pvcheck.yaml` runs `variant` on the cluster that has these `settings`.
fn project(settings: &str, variant: &str) -> Project {
    let config =
        format!("version: 1\npull: never\nclusters: [{{{settings}}}]\nvariants: [{variant}]");
    Project::with_variant(BROKEN_ROLE).file("pvcheck.yaml", &config)
}

fn k3d_project(variant: &str) -> Project {
    // Otherwise k3d waits for the CoreDNS of k3s, which the stand-in does not have.
    let config = "apiVersion: k3d.io/v1alpha5\nkind: Simple
options: {k3s: {extraArgs: [{arg: --disable=coredns, nodeFilters: ['server:*']}]}}";
    project("provider: k3d, config: k3d.yaml", variant).file("k3d.yaml", config)
}

fn assert_green(run: &Finished) {
    for case in ["install", "claim-lifecycle", "snapshot-restore", "no-forbidden"] {
        run.ended(case, Status::Passed);
    }
}

/// The refusal is in the audit log, and the nodes' own logs are saved.
fn assert_red(run: &Finished, node_log: &str) {
    run.ended("claim-lifecycle", Status::Failed);
    let finding = &run.ended("no-forbidden", Status::Failed).findings[0];
    assert_eq!(
        (finding.kind, finding.verb.as_deref(), finding.resource.as_deref()),
        (Kind::RbacDenied, Some("create"), Some("persistentvolumes"))
    );
    let files = run.files();
    let holds = |name: &str, text: &str| {
        files.iter().any(|(path, all)| path.to_string_lossy().ends_with(name) && all.contains(text))
    };
    assert!(holds("audit.jsonl", r#""code":403"#), "{}", run.output);
    assert!(holds(node_log, "kube"), "{:?}", Vec::from_iter(files.iter().map(|(path, _)| path)));
}

#[test]
fn kind_with_a_worker_is_green_and_is_kept_until_it_is_cleaned() {
    let rig = Rig::start(project("provider: auto, workers: 1", "csi-reference"));
    let mut running =
        rig.project.start(rig.command(&[&["run", "--keep"], &SCENARIOS[..]].concat()));
    running.await_line("starting the kind cluster");
    // The run's cluster must survive this.
    rig.pvcheck(&["clean"]).exits(0);
    let run = running.finish().exits(0);
    assert_green(&run);
    assert_eq!(run.cell().provider, "kind");
    assert!(run.output.contains("export KUBECONFIG="), "{}", run.output);
    assert!(!rig.project.path("users-kubeconfig").exists());

    let server = rig.docker(&["ps", "--filter=name=control-plane", "--format={{.Names}}"]);
    let in_node = |command: &str| rig.docker(&["exec", server.trim(), "sh", "-c", command]);
    let taints = in_node("kubectl get nodes -o 'jsonpath={range .items[*]}[{.spec.taints}]{end}'");
    assert_eq!(taints, "[][]", "there should be two nodes that take pods");
    assert!(!in_node("kubectl get storageclasses").contains("standard"));
    in_node("kubectl run unsupplied --image=registry.test/unsupplied:1");
    let waiting = ".status.containerStatuses[0].state.waiting";
    in_node(&format!(
        "kubectl wait pod/unsupplied --timeout=2m '--for=jsonpath={{{waiting}.message}}'"
    ));
    let pull = in_node(&format!("kubectl get pod unsupplied -o 'jsonpath={{{waiting}.message}}'"));
    assert!(pull.contains("127.0.0.1:1"), "the node tried to reach a registry: {pull}");

    // It looks like one of ours, but this user has no record of it.
    let stranger = "pvcheck-kind-0123456789";
    let label = format!("--label=io.x-k8s.kind.cluster={stranger}");
    rig.docker(&["create", "--name", stranger, &label, "--tmpfs=/var", "kindest/node:v1.34.3"]);
    let cleaned = rig.pvcheck(&["clean"]).exits(0);
    assert!(cleaned.output.contains("the kind cluster pvcheck-kind-"), "{}", cleaned.output);
    assert_eq!(rig.leftovers(), [stranger]);
}

#[test]
fn kind_is_red_on_a_broken_role_for_a_user_who_is_not_root() {
    let rig = Rig::start(project("provider: kind", "variant.yaml"));
    // This user has no Go and no warm cache, so the images come from an archive and from the
    // engine.
    let [sidecars, probe] = ["sidecars.tar", "probe.tar"].map(|name| rig.project.path(name));
    rig::write_archive(&rig::recipes_named("/sig-storage/"), &rig.tools, &sidecars);
    rig::write_archive(&rig::recipes_named(pvcheck_suites::PROBE_IMAGE), &rig.tools, &probe);
    rig.docker(&["load", "--input", probe.to_str().unwrap()]);

    let loads = ["--load", "sidecars.tar", "--load", pvcheck_suites::PROBE_IMAGE];
    let run = rig.pvcheck_as_nobody(&[&["run"], &SCENARIOS[..2], &loads[..]].concat()).exits(1);
    assert_red(&run, "kubelet.log");
    let provisioner = run.cell().images.iter().find(|image| image.name.contains("csi-provisioner"));
    assert_eq!(provisioner.unwrap().source, ImageSource::Loaded);
    assert_eq!(rig.leftovers(), NOTHING);
}

#[test]
fn k3d_is_green() {
    let rig = Rig::start(k3d_project("csi-reference"));
    assert_green(&rig.pvcheck(&[&["run"], &SCENARIOS[..]].concat()).exits(0));
    assert!(!rig.project.path("users-kubeconfig").exists());
    assert_eq!(rig.leftovers(), NOTHING);
}

#[test]
fn k3d_is_red_on_a_broken_role() {
    let rig = Rig::start(k3d_project("variant.yaml"));
    assert_red(&rig.pvcheck(&[&["run"], &SCENARIOS[..2]].concat()).exits(1), "server-0.log");
    assert_eq!(rig.leftovers(), NOTHING);
}

#[test]
fn a_start_that_fails_or_is_interrupted_leaves_nothing() {
    let misspelt = Project::new()
        .file("kind.yaml", "{apiVersion: kind.x-k8s.io/v1alpha4, kind: Cluster, nodez: []}")
        .file("k3d.yaml", "{apiVersion: k3d.io/v1alpha5, kind: Simple, nodez: []}");
    let rig = Rig::start(misspelt);
    for provider in ["kind", "k3d"] {
        let run = ["run", "local-path", "--pull", "never", "--cluster", provider];
        let absent = rig.pvcheck(&[&run[..], &["--kubernetes", "1.30"]].concat()).exits(3);
        assert!(
            absent.output.contains("docker does not have") && absent.output.contains(":v1.30.13"),
            "{}",
            absent.output
        );

        let cluster = format!("{{provider: {provider}, config: {provider}.yaml}}");
        let config =
            format!("{{version: 1, pull: never, variants: [local-path], clusters: [{cluster}]}}");
        std::fs::write(rig.project.path("config.yaml"), config).unwrap();
        let refused = rig.pvcheck(&["run", "--config", "config.yaml"]).exits(2);
        assert!(refused.output.contains("nodez"), "{}", refused.output);

        let running = rig.project.start(rig.command(&run));
        rig.await_container();
        running.signal(Signal::SIGINT);
        running.finish().exits(130);
        assert_eq!(rig.leftovers(), NOTHING);
    }
}

#[test]
fn a_missing_engine_is_named() {
    let project = Project::new();
    for provider in ["kind", "k3d"] {
        let mut command =
            project.command(&["run", "local-path", "--pull", "never", "--cluster", provider]);
        let socket = format!("unix://{}", project.path("absent.sock").display());
        command
            .env("DOCKER_HOST", socket)
            .env("KIND_EXPERIMENTAL_PROVIDER", "docker")
            .env_remove("DOCKER_CONTEXT");
        let run = project.start(command).finish().exits(3);
        assert!(run.output.contains("no container engine answers"), "{}", run.output);
    }
}
