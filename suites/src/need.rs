//! What a scenario needs before it can say anything about a provisioner.

use std::fmt;

use pvcheck_model::k8s::prelude::*;
use pvcheck_model::variant::Capability;

use crate::subject::{Class, Subject};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Need {
    Has(Capability),
    /// Leave to kill the variant's pods.
    Disruption,
    PreviousRelease,
    /// A CSI driver never sees a class's name, so a copy of the class must work as well.
    Csi,
    ImmediateClass,
    DeletingClass,
}

pub(crate) const MOUNT: Need = Need::Has(Capability::Mount);

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Has(capability) => write!(f, "`{capability}`"),
            Self::Disruption => f.write_str("leave to kill pods"),
            Self::PreviousRelease => f.write_str("`--upgrade-from`"),
            Self::Csi => f.write_str("a CSI driver"),
            Self::ImmediateClass => f.write_str("an Immediate class"),
            Self::DeletingClass => f.write_str("a Delete class"),
        }
    }
}

impl Need {
    /// Why `class` does not meet this need, where it does not.
    pub fn lack(self, subject: &Subject, class: &Class) -> Option<String> {
        let name = class.name();
        match self {
            Self::Has(capability) if subject.denies(capability) => {
                Some(format!("config denies the `{capability}` capability"))
            }
            Self::Has(capability) => missing_evidence(capability, subject, class),
            Self::Disruption => (!subject.may_disrupt).then(|| {
                "it kills the provisioner's pods; pass --allow-disruption to let it".into()
            }),
            Self::PreviousRelease => (!subject.can_upgrade)
                .then(|| "no previous release was given with --upgrade-from".into()),
            Self::Csi => (!subject.is_csi(class))
                .then(|| format!("{} is not a CSI driver", class.provisioner)),
            Self::ImmediateClass => {
                class.waits_for_consumer().then(|| format!("class {name} is not Immediate"))
            }
            Self::DeletingClass => {
                class.retains().then(|| format!("class {name} retains its volumes"))
            }
        }
    }
}

fn missing_evidence(capability: Capability, subject: &Subject, class: &Class) -> Option<String> {
    let (provisioner, driver) = (&class.provisioner, subject.driver(class));
    let declared = subject.demands(capability);
    match capability {
        // The lock can only be looked for once the provisioner is at work.
        Capability::Mount | Capability::LeaderElection => None,
        Capability::Snapshots => subject
            .snapshot_class(class)
            .is_none()
            .then(|| format!("{provisioner} has no snapshot class")),
        Capability::Expansion if !class.allows_expansion() => {
            Some(format!("class {} does not set allowVolumeExpansion", class.name()))
        }
        // A demand stands in for a resizer that is built into another program.
        Capability::Expansion => (!declared && !subject.runs_resizer)
            .then(|| format!("class {} allows expansion, but no resizer runs", class.name())),
        Capability::Attach => match driver {
            None => (!declared).then(|| format!("{provisioner} has no CSIDriver")),
            Some(driver) => (!driver.requires_attachment())
                .then(|| format!("CSIDriver {provisioner} does not require attachment")),
        },
        Capability::Topology => {
            let mut entries = subject.nodes.iter().filter_map(|n| subject.registration(class, n));
            (!entries.any(|entry| !entry.topology_keys.items().is_empty()))
                .then(|| format!("{provisioner} reports no topology keys"))
        }
        Capability::FsGroup if driver.is_some_and(|d| d.spec.fs_group_policy.text() == "File") => {
            None
        }
        Capability::FsGroup
        | Capability::RestoreLarger
        | Capability::OnlineExpansion
        | Capability::Clone
        | Capability::Block
        | Capability::SharedAccess
        | Capability::ReadWriteOncePod => {
            (!declared).then(|| format!("config does not declare the `{capability}` capability"))
        }
    }
}
