//! The requests that each program makes, by version and by flag, read from its source at each
//! release tag.
//!
//! The catalogue says which step a refusal blocks, once a request has been seen. This says which
//! requests there will be.

use When::{
    Attachment, Cloning, EndpointsLock, Gate, LateBinding, LeaderElection, Off, On, OwnerLevel,
    ReadinessProbe, Snapshots, Sometimes, Topology, Unless, WithoutTopology,
};

use super::{Program, Version, Versions};

/// Some requests, and when a program makes them.
pub struct Requests {
    /// Verbs with commas between them, and a resource, as in `list,watch nodes`.
    pub permissions: &'static [&'static str],
    /// The versions that make them.
    pub versions: Versions,
    /// Where they go.
    pub place: Place,
    /// What must all hold.
    pub when: &'static [When],
}

/// Where a request goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// To the whole cluster, or to any namespace that has claims.
    Anywhere,
    /// To the namespace that the program works in.
    Home,
    /// To the program's leader lock.
    Lock,
}

/// A condition of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// A passing run may never make it, or upstream calls it optional.
    Sometimes,
    /// This flag, which is off by default, is on.
    On(&'static str),
    /// This flag, which is off by default, is off.
    Off(&'static str),
    /// This flag, which is on by default, is not turned off.
    Unless(&'static str),
    /// This feature gate, which has this default, is on.
    Gate(&'static str, bool),
    /// `--capacity-ownerref-level` is at least this.
    OwnerLevel(i32),
    /// It takes a Lease.
    LeaderElection,
    /// It locks an Endpoints object, as sig-storage-lib did up to v8.
    EndpointsLock,
    /// Its readiness probe asks for `/ready`.
    ReadinessProbe,
    /// A class binds only once a pod has a node.
    LateBinding,
    /// The driver reports where its volumes can be reached.
    Topology,
    /// The driver does not.
    WithoutTopology,
    /// The driver attaches volumes.
    Attachment,
    /// The driver takes snapshots.
    Snapshots,
    /// The driver clones volumes.
    Cloning,
}

/// What is known of a program's releases.
pub struct Releases {
    /// The oldest version whose source was read.
    pub oldest: Version,
    /// The newest minor version of each major one whose source was read, in order.
    pub newest: &'static [Version],
    /// The requests, in groups.
    pub requests: &'static [&'static [Requests]],
}

const ALL: Versions = Versions::ALL;

const fn since(major: u32, minor: u32) -> Versions {
    Versions::since(major, minor)
}

const fn makes(permissions: &'static [&'static str]) -> Requests {
    Requests { permissions, versions: ALL, place: Place::Anywhere, when: &[] }
}

impl Requests {
    const fn of(self, versions: Versions) -> Self {
        Self { versions, ..self }
    }

    const fn at(self, place: Place) -> Self {
        Self { place, ..self }
    }

    const fn when(self, when: &'static [When]) -> Self {
        Self { when, ..self }
    }
}

const LEASE: &[Requests] = &[
    makes(&["get,create,update leases.coordination.k8s.io"])
        .at(Place::Lock)
        .when(&[LeaderElection]),
    // The new leader announces itself, and goes on whatever the answer.
    makes(&["create events"]).at(Place::Home).when(&[LeaderElection, Sometimes]),
];

/// An event that repeats is patched.
const EVENTS: &[Requests] =
    &[makes(&["create events"]), makes(&["patch events"]).when(&[Sometimes])];

const PROVISIONER: &[Requests] = &[makes(&[
    "list,watch persistentvolumeclaims",
    "list,watch,create,delete persistentvolumes",
    "list,watch storageclasses.storage.k8s.io",
])];

const LIBRARY_LOCK: &[Requests] =
    &[makes(&["get,create,update endpoints"]).at(Place::Lock).when(&[EndpointsLock])];

const LOCAL_PATH: &[Requests] = &[
    makes(&["get nodes"]),
    makes(&["create,get,delete pods", "get configmaps"]).at(Place::Home),
    makes(&["get pods/log"]).at(Place::Home).of(Versions::starting_at(Version(0, 0, 25))),
    makes(&["list configmaps", "list pods"]).at(Place::Home).when(&[ReadinessProbe]),
];

const RECLAIM_GATE: &str = "HonorPVReclaimPolicy";
const CAPACITY: When = On("enable-capacity");
const CENTRAL: When = Off("node-deployment");
const NODES: &[&str] = &["list,watch nodes", "list,watch csinodes.storage.k8s.io"];

const CSI_PROVISIONER: &[Requests] = &[
    makes(&["update persistentvolumes"])
        .of(since(3, 1).before(5, 0))
        .when(&[Gate(RECLAIM_GATE, false)]),
    makes(&["patch persistentvolumes"]).of(since(5, 0)).when(&[Gate(RECLAIM_GATE, true)]),
    makes(NODES).of(ALL.before(5, 0)).when(&[Gate("Topology", false), Topology, CENTRAL]),
    makes(NODES).of(since(5, 0)).when(&[Gate("Topology", true), Topology, CENTRAL]),
    makes(&["get nodes"]).of(ALL.before(6, 0)).when(&[LateBinding, WithoutTopology]),
    makes(&["list,watch volumeattachments.storage.k8s.io"]).when(&[Attachment]),
    makes(&["update persistentvolumeclaims", "get persistentvolumes"]).when(&[Cloning]),
    makes(&[
        "get volumesnapshots.snapshot.storage.k8s.io",
        "get volumesnapshotcontents.snapshot.storage.k8s.io",
    ])
    .when(&[Snapshots]),
    // Without these it restores a snapshot without protecting it by a finalizer.
    makes(&["update volumesnapshots.snapshot.storage.k8s.io"])
        .of(since(6, 2))
        .when(&[Snapshots, Sometimes]),
    makes(&["list,watch volumesnapshots.snapshot.storage.k8s.io"])
        .of(since(6, 3))
        .when(&[Snapshots, Sometimes]),
    makes(&["list,watch referencegrants.gateway.networking.k8s.io"])
        .when(&[Gate("CrossNamespaceVolumeDataSource", false)]),
    makes(NODES).when(&[CAPACITY, CENTRAL]),
    makes(&["list,watch,create csistoragecapacities.storage.k8s.io"])
        .at(Place::Home)
        .when(&[CAPACITY]),
    makes(&["update,delete csistoragecapacities.storage.k8s.io"])
        .at(Place::Home)
        .when(&[CAPACITY, Sometimes]),
    makes(&["get pods"]).at(Place::Home).when(&[CAPACITY, OwnerLevel(0)]),
    makes(&["get replicasets.apps"]).at(Place::Home).when(&[CAPACITY, OwnerLevel(2)]),
];

const ATTACHER: &[Requests] = &[
    makes(&["list,watch volumeattachments.storage.k8s.io"]),
    makes(&[
        "patch volumeattachments.storage.k8s.io",
        "patch volumeattachments.storage.k8s.io/status",
        "list,watch,patch persistentvolumes",
        "list,watch csinodes.storage.k8s.io",
    ])
    .when(&[Attachment]),
];

const ATTRIBUTES_GATE: &str = "VolumeAttributesClass";
const ATTRIBUTES: &[&str] = &["list,watch volumeattributesclasses.storage.k8s.io"];

const RESIZER: &[Requests] = &[
    makes(&[
        "list,watch persistentvolumeclaims",
        "list,watch,patch persistentvolumes",
        "patch persistentvolumeclaims/status",
    ]),
    makes(&["list,watch pods"]).when(&[Unless("handle-volume-inuse-error")]),
    makes(ATTRIBUTES).of(since(1, 10)).when(&[Gate(ATTRIBUTES_GATE, false)]),
    // It turns the gate on by itself where the cluster and the driver can modify volumes.
    makes(ATTRIBUTES).of(since(2, 0)).when(&[Gate(ATTRIBUTES_GATE, true), Sometimes]),
];

const GROUPS_FLAG: &str = "enable-volume-group-snapshots";
const GROUPS_GATE: &str = "CSIVolumeGroupSnapshot";
const GROUP_CONTENTS: &[&str] = &[
    "list,watch volumegroupsnapshotcontents.groupsnapshot.storage.k8s.io",
    "list,watch volumegroupsnapshotclasses.groupsnapshot.storage.k8s.io",
];
const GROUPS: &[&str] = &["list,watch volumegroupsnapshots.groupsnapshot.storage.k8s.io"];

/// What the snapshotter and the snapshot controller have in common.
const SNAPSHOTTING: &[Requests] = &[
    makes(&[
        "list,watch volumesnapshotcontents.snapshot.storage.k8s.io",
        "list,watch volumesnapshotclasses.snapshot.storage.k8s.io",
    ]),
    makes(&["patch volumesnapshotcontents.snapshot.storage.k8s.io"]).of(since(5, 0)),
    makes(&["update volumesnapshotcontents.snapshot.storage.k8s.io"]).of(ALL.before(5, 0)),
    makes(GROUP_CONTENTS).when(&[On(GROUPS_FLAG)]),
    makes(GROUP_CONTENTS).when(&[Gate(GROUPS_GATE, false)]),
    makes(&["patch events"]).when(&[Sometimes]),
];

const SNAPSHOTTER: &[Requests] = &[
    makes(&[
        "get volumesnapshotcontents.snapshot.storage.k8s.io",
        "update volumesnapshotcontents.snapshot.storage.k8s.io/status",
    ]),
    makes(&["update volumesnapshotcontents.snapshot.storage.k8s.io"]).of(since(5, 0).before(6, 3)),
    makes(&["patch volumesnapshotcontents.snapshot.storage.k8s.io/status"]).of(since(8, 0)),
    // These report a failure.
    makes(&["patch volumesnapshotcontents.snapshot.storage.k8s.io/status"])
        .of(since(5, 0))
        .when(&[Sometimes]),
    makes(&["create events"]).when(&[Sometimes]),
    // It asks whether the API is there.
    makes(&["list volumegroupsnapshotcontents.groupsnapshot.storage.k8s.io"])
        .of(since(8, 7))
        .when(&[Gate(GROUPS_GATE, true)]),
];

const SNAPSHOT_CONTROLLER: &[Requests] = &[
    makes(&[
        "list,watch,get,update volumesnapshots.snapshot.storage.k8s.io",
        "update volumesnapshots.snapshot.storage.k8s.io/status",
        "create,delete volumesnapshotcontents.snapshot.storage.k8s.io",
        "list,watch,update persistentvolumeclaims",
        "get persistentvolumes",
        "create events",
    ]),
    makes(&["patch volumesnapshots.snapshot.storage.k8s.io"]).of(since(5, 0)),
    makes(&["get persistentvolumeclaims"]).of(since(8, 1)),
    makes(&["list,watch persistentvolumes"]).of(since(8, 2)),
    makes(&["list,watch nodes"]).when(&[On("enable-distributed-snapshotting")]),
    makes(GROUPS).when(&[On(GROUPS_FLAG)]),
    makes(GROUPS).when(&[Gate(GROUPS_GATE, false)]),
    // It asks whether the API is there.
    makes(&["list volumegroupsnapshots.groupsnapshot.storage.k8s.io"])
        .of(since(8, 7))
        .when(&[Gate(GROUPS_GATE, true)]),
];

const SNAPSHOT_RELEASES: Releases = Releases {
    oldest: Version(4, 0, 0),
    newest: &[
        Version(4, 2, 0),
        Version(5, 0, 0),
        Version(6, 3, 0),
        Version(7, 0, 0),
        Version(8, 7, 0),
    ],
    requests: &[],
};

impl Program {
    /// What is known of its releases. "Any provisioner" has none, so its versions are not told
    /// apart.
    pub fn releases(self) -> Releases {
        match self {
            Self::Provisioner => Releases {
                oldest: Version(0, 0, 0),
                newest: &[],
                requests: &[PROVISIONER, EVENTS, LIBRARY_LOCK],
            },
            Self::LocalPath => Releases {
                oldest: Version(0, 0, 24),
                newest: &[Version(0, 0, 37)],
                requests: &[PROVISIONER, EVENTS, LOCAL_PATH],
            },
            Self::CsiProvisioner => Releases {
                oldest: Version(2, 0, 0),
                newest: &[
                    Version(2, 2, 0),
                    Version(3, 6, 0),
                    Version(4, 0, 0),
                    Version(5, 3, 0),
                    Version(6, 4, 0),
                ],
                requests: &[PROVISIONER, EVENTS, LEASE, CSI_PROVISIONER],
            },
            Self::Attacher => Releases {
                oldest: Version(3, 0, 0),
                newest: &[Version(3, 5, 0), Version(4, 13, 0)],
                requests: &[ATTACHER, LEASE],
            },
            Self::Resizer => Releases {
                oldest: Version(1, 0, 0),
                newest: &[Version(1, 14, 0), Version(2, 3, 0)],
                requests: &[RESIZER, EVENTS, LEASE],
            },
            Self::Snapshotter => {
                Releases { requests: &[SNAPSHOTTING, SNAPSHOTTER, LEASE], ..SNAPSHOT_RELEASES }
            }
            Self::SnapshotController => Releases {
                requests: &[SNAPSHOTTING, SNAPSHOT_CONTROLLER, LEASE],
                ..SNAPSHOT_RELEASES
            },
        }
    }
}

impl Releases {
    /// Whether the source of this version, or of another patch of it, was read.
    pub fn knows(&self, version: Version) -> bool {
        let reaches = |newest: &Version| match newest {
            // Where every release is a patch, each one counts.
            Version(0, 0, _) => version <= *newest,
            Version(major, minor, _) => version.0 == *major && version.1 <= *minor,
        };
        version >= self.oldest && self.newest.iter().any(reaches)
    }
}

impl Requests {
    /// Each permission by itself, as a refusal displays it.
    pub fn each(&self) -> impl Iterator<Item = String> {
        let split = self.permissions.iter().filter_map(|text| text.split_once(' '));
        split.flat_map(|(verbs, what)| verbs.split(',').map(move |verb| format!("{verb} {what}")))
    }
}

#[cfg(test)]
mod tests {
    use pvcheck_model::evidence::Permission;

    use super::*;
    use crate::programs::CATALOGUE;

    fn requests(program: Program) -> impl Iterator<Item = String> {
        program.releases().requests.iter().copied().flatten().flat_map(Requests::each)
    }

    #[test]
    fn each_need_that_blocks_a_step_is_a_known_request() {
        for known in CATALOGUE {
            let kin = CATALOGUE.iter().filter(|other| other.program.is(known.program));
            let made: Vec<_> = kin.flat_map(|other| requests(other.program)).collect();
            for need in known.needs.iter().flat_map(|need| need.permissions) {
                assert!(made.iter().any(|it| it == need), "{}: {need}", known.program);
            }
            for text in made {
                assert_eq!(text.parse::<Permission>().unwrap().to_string(), text);
            }
        }
    }
}
