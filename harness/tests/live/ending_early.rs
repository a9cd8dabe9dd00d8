//! A failure that cannot heal ends its wait with its cause, its place and a fix.

use crate::lasting::{ALL, Lasting};

fn check(failures: &[Lasting]) {
    for failure in failures {
        let (project, args) = failure.setup();
        failure.check(project.run(&Vec::from_iter(args.iter().map(String::as_str))));
    }
}

#[test]
fn a_missing_secret_a_misnamed_class_and_a_refused_mount() {
    check(&ALL[..1]);
}

#[test]
fn a_node_that_cannot_mount_nfs_is_not_the_charts_fault() {
    check(&ALL[1..2]);
}

#[test]
fn a_wrong_registration_path() {
    check(&ALL[2..3]);
}

#[test]
#[ignore = "each takes a cluster; .ci/full runs it"]
fn a_host_path_a_selector_an_access_mode_and_a_socket() {
    check(&ALL[3..7]);
}

#[test]
#[ignore = "each takes a cluster; .ci/full runs it"]
fn an_upgrade_two_hooks_and_a_refusal_that_stands() {
    check(&ALL[7..]);
}
