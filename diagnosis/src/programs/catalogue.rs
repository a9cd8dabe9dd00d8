//! What is known of each program, read from its source. `docs/diagnosis.md` lists the same needs.

use pvcheck_model::wait::Stage::{
    self, Bind, Clone, DeleteSnapshot, DeleteVolume, Detach, Expand, Install, Mount, Restore,
    Snapshot,
};

use super::{KnownProgram, Need, Program};

/// The steps in which a claim gets its volume.
pub const PROVISIONING: &[Stage] = &[Bind, Restore, Clone];
const PROVISIONER_STAGES: &[Stage] = &[Bind, Restore, Clone, DeleteVolume];
const SNAPSHOT_STAGES: &[Stage] = &[Snapshot, DeleteSnapshot];

/// A program does no work until it has listed each kind that it caches. A refused `watch` is not
/// among the needs, since the program then lists again and again, and gets there late.
pub const CATALOGUE: &[KnownProgram] = &[
    KnownProgram {
        program: Program::Provisioner,
        title: "any provisioner",
        word: "provisioner",
        refines: None,
        lock: "{driver}",
        stages: PROVISIONER_STAGES,
        needs: &[
            Need {
                permissions: &[
                    "list persistentvolumeclaims",
                    "list persistentvolumes",
                    "list storageclasses.storage.k8s.io",
                    "list nodes",
                    "list csinodes.storage.k8s.io",
                    "list volumeattachments.storage.k8s.io",
                ],
                stages: PROVISIONER_STAGES,
            },
            Need { permissions: &["create persistentvolumes"], stages: PROVISIONING },
            Need {
                permissions: &[
                    "get volumesnapshots.snapshot.storage.k8s.io",
                    "get volumesnapshotcontents.snapshot.storage.k8s.io",
                ],
                stages: &[Restore],
            },
            Need {
                permissions: &["update persistentvolumeclaims", "get persistentvolumes"],
                stages: &[Clone],
            },
            Need {
                permissions: &[
                    "delete persistentvolumes",
                    "patch persistentvolumes",
                    "update persistentvolumes",
                ],
                stages: &[DeleteVolume],
            },
        ],
    },
    KnownProgram {
        program: Program::LocalPath,
        title: "local-path-provisioner",
        word: "local-path-provisioner",
        refines: Some(Program::Provisioner),
        lock: "{driver}",
        stages: PROVISIONER_STAGES,
        needs: &[
            // Its readiness probe makes these requests.
            Need {
                permissions: &[
                    "list configmaps",
                    "list pods",
                    "list persistentvolumeclaims",
                    "list persistentvolumes",
                    "list storageclasses.storage.k8s.io",
                ],
                stages: &[Install],
            },
            Need { permissions: &["get nodes"], stages: &[Bind] },
            Need { permissions: &["create pods", "get pods"], stages: &[Bind, DeleteVolume] },
        ],
    },
    KnownProgram {
        program: Program::CsiProvisioner,
        title: "csi-provisioner",
        word: "csi-provisioner",
        refines: Some(Program::Provisioner),
        lock: "{driver}",
        stages: PROVISIONER_STAGES,
        needs: &[],
    },
    KnownProgram {
        program: Program::Snapshotter,
        title: "csi-snapshotter",
        word: "snapshotter",
        refines: None,
        lock: "external-snapshotter-leader-{driver}",
        stages: SNAPSHOT_STAGES,
        needs: &[Need {
            permissions: &[
                "list volumesnapshotcontents.snapshot.storage.k8s.io",
                "list volumesnapshotclasses.snapshot.storage.k8s.io",
                "get volumesnapshotcontents.snapshot.storage.k8s.io",
                "patch volumesnapshotcontents.snapshot.storage.k8s.io",
                "patch volumesnapshotcontents.snapshot.storage.k8s.io/status",
                "update volumesnapshotcontents.snapshot.storage.k8s.io/status",
            ],
            stages: SNAPSHOT_STAGES,
        }],
    },
    KnownProgram {
        program: Program::SnapshotController,
        title: "snapshot-controller",
        word: "snapshot-controller",
        refines: None,
        lock: "snapshot-controller-leader",
        stages: SNAPSHOT_STAGES,
        needs: &[
            Need {
                permissions: &[
                    "list volumesnapshots.snapshot.storage.k8s.io",
                    "list volumesnapshotcontents.snapshot.storage.k8s.io",
                    "list volumesnapshotclasses.snapshot.storage.k8s.io",
                    "list persistentvolumeclaims",
                    "list persistentvolumes",
                    "update volumesnapshots.snapshot.storage.k8s.io",
                    "patch volumesnapshots.snapshot.storage.k8s.io",
                ],
                stages: SNAPSHOT_STAGES,
            },
            Need {
                permissions: &[
                    "get persistentvolumes",
                    "update persistentvolumeclaims",
                    "create volumesnapshotcontents.snapshot.storage.k8s.io",
                    "get volumesnapshots.snapshot.storage.k8s.io",
                    "update volumesnapshots.snapshot.storage.k8s.io/status",
                ],
                stages: &[Snapshot],
            },
            Need {
                permissions: &[
                    "patch volumesnapshotcontents.snapshot.storage.k8s.io",
                    "delete volumesnapshotcontents.snapshot.storage.k8s.io",
                ],
                stages: &[DeleteSnapshot],
            },
        ],
    },
    KnownProgram {
        program: Program::Resizer,
        title: "csi-resizer",
        word: "resizer",
        refines: None,
        lock: "external-resizer-{driver}",
        stages: &[Expand],
        needs: &[Need {
            permissions: &[
                "list persistentvolumeclaims",
                "list persistentvolumes",
                "list pods",
                "patch persistentvolumeclaims/status",
                "patch persistentvolumes",
            ],
            stages: &[Expand],
        }],
    },
    KnownProgram {
        program: Program::Attacher,
        title: "any attacher",
        word: "attacher",
        refines: None,
        lock: "external-attacher-leader-{driver}",
        stages: &[Mount, Detach],
        needs: &[Need {
            permissions: &[
                "list volumeattachments.storage.k8s.io",
                "patch volumeattachments.storage.k8s.io",
                "patch volumeattachments.storage.k8s.io/status",
            ],
            stages: &[Mount, Detach],
        }],
    },
];
