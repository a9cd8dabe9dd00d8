//! What blocks which step. `docs/diagnosis.md` holds the same tables, and a test keeps them equal.

use jiff::SignedDuration;
use pvcheck_model::finding::Kind;
use pvcheck_model::wait::Stage::{
    self, DeleteSnapshot, DeleteVolume, Expand, Install, Mount, Snapshot,
};

use crate::programs::PROVISIONING;

/// How long a step gets to finish all the same, after a refusal that blocks it.
pub(super) const GRACE: SignedDuration = SignedDuration::from_secs(1);
/// How long something that is missing gets to appear.
pub(super) const PATIENCE: SignedDuration = SignedDuration::from_secs(3);
/// How long a leader that cannot renew its lock goes on working.
pub(super) const RENEW_DEADLINE: SignedDuration = SignedDuration::from_secs(10);
/// How long a Helm hook may go on failing once there is nothing left that it could wait for.
pub(super) const HOOK_PATIENCE: SignedDuration = SignedDuration::from_secs(12);
/// How often a container must fail to be in a crash loop that will not heal.
pub(super) const FATAL_EXITS: u64 = 3;
/// The gRPC codes that, by the CSI specification, no retry can get past.
pub(super) const FINAL_CODES: [&str; 3] = ["InvalidArgument", "OutOfRange", "Unimplemented"];

/// The reasons of the warnings with which a step reports that it failed.
pub(super) const FAILURES: &[(&[&str], &[Stage])] = &[
    (&["FailedCreate"], &[Install]),
    (&["ProvisioningFailed"], PROVISIONING),
    (&["FailedAttachVolume", "FailedMount", "FailedMapVolume"], &[Mount]),
    (&["VolumeResizeFailed"], &[Expand]),
    (&["VolumeFailedDelete"], &[DeleteVolume]),
    (
        &[
            "SnapshotContentCreationFailed",
            "SnapshotContentCheckandUpdateFailed",
            "SnapshotCreationFailed",
        ],
        &[Snapshot],
    ),
    (&["SnapshotDeleteError", "SnapshotContentObjectDeleteError"], &[DeleteSnapshot]),
];

/// The reason with which the scheduler reports that no node fits a pod.
pub(super) const UNSCHEDULED: &str = "FailedScheduling";
/// The reasons of the warnings that keep a pod from starting.
pub(super) const POD_FAILURES: [&str; 5] =
    [UNSCHEDULED, "FailedAttachVolume", "FailedMount", "FailedMapVolume", "Failed"];

/// The causes that make such a warning final, and how long each gets to clear.
pub(super) const FINAL_KINDS: &[(Kind, SignedDuration)] = &[
    (Kind::RbacDenied, GRACE),
    (Kind::CloudDenied, GRACE),
    (Kind::AdmissionDenied, GRACE),
    (Kind::NoVolumePlugin, GRACE),
    (Kind::QuotaExceeded, PATIENCE),
    (Kind::MissingServiceAccount, PATIENCE),
    (Kind::MissingStorageClass, PATIENCE),
];

#[cfg(test)]
mod tests {
    use pvcheck_model::evidence::Permission;

    use super::*;
    use crate::programs::CATALOGUE;

    fn code(items: &[&str]) -> String {
        let short = |item: &&str| {
            format!(
                "`{}`",
                item.replace(".snapshot.storage.k8s.io", "").replace(".storage.k8s.io", "")
            )
        };
        items.iter().map(short).collect::<Vec<_>>().join(", ")
    }

    fn steps(stages: &[Stage]) -> String {
        stages.iter().map(|stage| format!("{stage:?}")).collect::<Vec<_>>().join(", ")
    }

    fn assert_documented(rows: impl Iterator<Item = String>) {
        let table = format!("---|\n{}\n\n", rows.collect::<Vec<_>>().join("\n"));
        let page = include_str!("../../../docs/diagnosis.md").replace('\r', "");
        assert!(page.contains(&table), "docs/diagnosis.md must hold this table:\n{table}");
    }

    #[test]
    fn the_manual_holds_the_same_tables() {
        let needs =
            CATALOGUE.iter().flat_map(|known| known.needs.iter().map(|need| (known.program, need)));
        assert_documented(needs.map(|(program, need)| {
            format!("| {program} | {} | {} |", code(need.permissions), steps(need.stages))
        }));
        assert_documented(
            FAILURES
                .iter()
                .map(|(reasons, stages)| format!("| {} | {} |", code(reasons), steps(stages))),
        );
        assert_documented(
            FINAL_KINDS.iter().map(|(kind, after)| format!("| `{kind}` | {} s |", after.as_secs())),
        );
    }

    #[test]
    fn each_permission_is_spelled_as_a_refusal_displays() {
        for text in CATALOGUE.iter().flat_map(|known| known.needs).flat_map(|need| need.permissions)
        {
            assert_eq!(text.parse::<Permission>().unwrap().to_string(), *text);
        }
    }
}
