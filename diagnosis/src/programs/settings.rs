//! The flags and feature gates that only some versions of a sidecar have, read from their source.
//! Any other version exits when it is given one.

use std::fmt;

use super::Program::{self, Attacher, CsiProvisioner, Resizer, SnapshotController, Snapshotter};
use super::{CommandLine, Versions};

/// Something that a sidecar can be told on its command line.
pub struct Setting {
    /// The sidecars.
    pub programs: &'static [Program],
    /// Its name, with no dashes in front.
    pub name: &'static str,
    /// How it is written.
    pub form: Form,
    /// The versions that have it.
    pub versions: Versions,
}

/// How a setting is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// In `--feature-gates`.
    Gate,
    /// As a flag that takes a value.
    Value,
    /// As a boolean flag, with the flag that takes its value in later versions.
    Switch(&'static str),
}

const fn setting(
    programs: &'static [Program],
    name: &'static str,
    form: Form,
    versions: Versions,
) -> Setting {
    Setting { programs, name, form, versions }
}

const FIRST: Versions = Versions::ALL.before(2, 0);
const SNAPSHOTTING: &[Program] = &[Snapshotter, SnapshotController];

const SETTINGS: &[Setting] = &[
    setting(&[CsiProvisioner], "enable-leader-election", Form::Switch("leader-election"), FIRST),
    setting(&[CsiProvisioner, Attacher], "leader-election-type", Form::Value, FIRST),
    setting(&[CsiProvisioner], "provisioner", Form::Value, FIRST),
    setting(&[Attacher], "connection-timeout", Form::Value, FIRST),
    setting(
        &[CsiProvisioner],
        "HonorPVReclaimPolicy",
        Form::Gate,
        Versions::since(3, 1).before(6, 2),
    ),
    setting(&[CsiProvisioner], "VolumeAttributesClass", Form::Gate, Versions::since(4, 0)),
    setting(&[Resizer], "VolumeAttributesClass", Form::Gate, Versions::since(1, 10)),
    setting(&[Resizer], "RecoverVolumeExpansionFailure", Form::Gate, Versions::ALL.before(2, 3)),
    setting(
        SNAPSHOTTING,
        "enable-volume-group-snapshots",
        Form::Switch("feature-gates=CSIVolumeGroupSnapshot"),
        Versions::since(6, 3).before(8, 2),
    ),
    setting(SNAPSHOTTING, "CSIVolumeGroupSnapshot", Form::Gate, Versions::since(8, 2)),
];

impl Program {
    /// The settings that only some of its versions have.
    pub fn settings(self) -> impl Iterator<Item = &'static Setting> {
        SETTINGS.iter().filter(move |setting| setting.programs.contains(&self))
    }
}

impl Setting {
    /// Whether a command line has it.
    pub fn is_in(&self, line: &CommandLine) -> bool {
        match self.form {
            Form::Gate => line.feature_gate(self.name).is_some(),
            Form::Value => line.value(self.name).is_some(),
            Form::Switch(_) => line.switch(self.name).is_some(),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lead = if self.form == Form::Gate { "the feature gate " } else { "the flag --" };
        write!(f, "{lead}{}", self.name)
    }
}
