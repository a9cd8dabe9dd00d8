//! The flags and feature gates that the sidecars have dropped, read from their change logs. A
//! sidecar exits when it is given one.

use super::layout::SidecarKind::{
    self, Attacher, Provisioner, Resizer, SnapshotController, Snapshotter,
};

/// Something that a sidecar can be told on its command line.
#[derive(Clone, Copy, Debug)]
pub enum Setting {
    /// A feature gate.
    Gate(&'static str),
    /// A flag that takes a value.
    Value(&'static str),
    /// A boolean flag.
    Switch {
        /// Its name.
        flag: &'static str,
        /// What takes its value now.
        successor: &'static str,
    },
}

/// A setting that some sidecars no longer have.
pub struct Retired {
    /// The sidecars.
    pub sidecars: &'static [SidecarKind],
    /// The setting.
    pub setting: Setting,
    /// The major and minor version of the first release without it.
    pub since: [u32; 2],
}

/// All that are known.
pub const RETIRED: &[Retired] = &[
    Retired {
        sidecars: &[Provisioner],
        setting: Setting::Switch { flag: "enable-leader-election", successor: "leader-election" },
        since: [2, 0],
    },
    Retired {
        sidecars: &[Provisioner, Attacher],
        setting: Setting::Value("leader-election-type"),
        since: [2, 0],
    },
    Retired { sidecars: &[Attacher], setting: Setting::Value("connection-timeout"), since: [2, 0] },
    Retired {
        sidecars: &[Provisioner],
        setting: Setting::Gate("HonorPVReclaimPolicy"),
        since: [6, 2],
    },
    Retired {
        sidecars: &[Resizer],
        setting: Setting::Gate("RecoverVolumeExpansionFailure"),
        since: [2, 3],
    },
    Retired {
        sidecars: &[Snapshotter, SnapshotController],
        setting: Setting::Switch {
            flag: "enable-volume-group-snapshots",
            successor: "feature-gates=CSIVolumeGroupSnapshot",
        },
        since: [8, 2],
    },
];
