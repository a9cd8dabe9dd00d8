//! The requests that the known programs of a release will make, given their versions and flags.

use Likelihood::{Maybe, Never, Surely};
use k8s_openapi::api::storage::v1::StorageClass;
use pvcheck_model::evidence::{Permission, Request};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::Object;
use pvcheck_model::variant::Capability;

use super::instance::Instance;
use super::release::Release;
use super::secrets::{classes, fixed, secrets};
use crate::programs::requests::{Place, Requests, When};
use crate::programs::{Program, Versions};

/// Provisioners whose releases lock an Endpoints object.
const ENDPOINTS_LOCKERS: [&str; 2] = ["nfs-subdir-external-provisioner", "efs-provisioner"];
/// The Secrets that a class may name, by the start of their keys, with the program that reads each.
/// The kubelet reads the others.
const SECRET_READERS: [(&str, Program); 4] = [
    ("provisioner", Program::CsiProvisioner),
    ("controller-publish", Program::Attacher),
    ("controller-expand", Program::Resizer),
    ("snapshotter", Program::Snapshotter),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Likelihood {
    Never,
    Maybe,
    Surely,
}

impl From<bool> for Likelihood {
    fn from(holds: bool) -> Self {
        if holds { Surely } else { Never }
    }
}

/// A request that a program will or may make.
pub(super) struct Foreseen<'a> {
    pub request: Request,
    /// On what it depends, where it is not sure.
    pub doubt: Option<&'static str>,
    pub by: &'a Instance<'a>,
    /// The class that asks for it.
    pub class: Option<&'a Object>,
}

/// Each request once, with the program that is surest to make it. The sure ones come first.
pub(super) fn requests<'a>(release: &'a Release) -> Vec<Foreseen<'a>> {
    let mut all = Vec::new();
    for by in release.instances.iter().filter(|instance| instance.workload.is_own) {
        for requests in by.program.releases().requests.iter().copied().flatten() {
            let conditions = requests.when.iter().map(|it| (holds(*it, by, release), doubt(*it)));
            let versions = (in_version(requests.versions, by), "in some versions");
            let (likelihood, doubt) =
                conditions.chain([versions]).min_by_key(|it| it.0).unwrap_or(versions);
            if likelihood == Never {
                continue;
            }
            let doubt = (likelihood == Maybe).then_some(doubt);
            let made = requests.each().filter_map(|text| text.parse().ok());
            let made = made.filter_map(|permission| request(permission, requests, by, release));
            all.extend(made.map(|request| Foreseen { request, doubt, by, class: None }));
        }
    }
    all.extend(classes(release).flat_map(|class| secret_reads(release, class)));
    all.sort_by_key(|it| it.doubt.is_some());
    let mut seen: Vec<Request> = Vec::new();
    all.retain(|Foreseen { request, .. }| {
        let wide = Request { namespace: None, name: None, ..request.clone() };
        let is_new = !seen.contains(request) && !seen.contains(&wide);
        seen.push(request.clone());
        is_new
    });
    all
}

/// An unknown version is taken to be like the newest, without being sure of it.
fn in_version(versions: Versions, instance: &Instance) -> Likelihood {
    let releases = instance.program.releases();
    match (instance.known_version(), instance.version, releases.newest.last()) {
        (Some(version), ..) => versions.contains(version).into(),
        (_, Some(version), _) if version < releases.oldest => {
            Maybe.min(versions.contains(version).into())
        }
        _ if versions == Versions::ALL => Surely,
        (.., newest) => Maybe.min(newest.is_some_and(|it| versions.contains(*it)).into()),
    }
}

fn holds(when: When, instance: &Instance, release: &Release) -> Likelihood {
    let line = &instance.line;
    // A script may pass any flag, so what a flag could turn off is not sure.
    let by_default = |default: bool| match instance.is_wrapped {
        true => Maybe.min(default.into()),
        false => default.into(),
    };
    let flag = |name, default| line.switch(name).map_or(by_default(default), Into::into);
    let declared =
        |capability, otherwise| release.declares(capability).map_or(otherwise, Into::into);
    match when {
        When::Sometimes => Maybe,
        When::On(name) => flag(name, false),
        When::Unless(name) => flag(name, true),
        When::Off(name) => line.switch(name).map_or(by_default(true), |on| (!on).into()),
        When::Gate(name, default) => {
            line.feature_gate(name).map_or(by_default(default), Into::into)
        }
        When::OwnerLevel(least) => {
            let level = line.value("capacity-ownerref-level").map_or(Some(1), |it| it.parse().ok());
            // Only a Deployment's pod has an owner that has an owner.
            let has_level = least < 2 || instance.workload.id.kind == "Deployment";
            level.map_or(Maybe, |level: i32| (level >= least && has_level).into())
        }
        When::LeaderElection => flag("leader-election", false),
        When::EndpointsLock => locks_endpoints(instance, release),
        When::ReadinessProbe => {
            let probe = instance.container.readiness_probe.as_ref();
            let path = probe.and_then(|probe| probe.http_get.as_ref()?.path.as_deref());
            (path == Some("/ready")).into()
        }
        When::LateBinding => release.classes.iter().any(|it| it.1.waits_for_consumer()).into(),
        When::Topology => declared(Capability::Topology, topology(instance, release)),
        When::WithoutTopology => {
            Maybe.min((holds(When::Topology, instance, release) < Surely).into())
        }
        When::Attachment => declared(Capability::Attach, attachment(release)),
        When::Snapshots => {
            declared(Capability::Snapshots, release.runs(Program::Snapshotter).into())
        }
        When::Cloning => declared(Capability::Clone, Maybe),
    }
}

/// The words that follow "it asks for that only", where the objects do not settle a condition.
fn doubt(when: When) -> &'static str {
    match when {
        When::Sometimes => "on some occasions",
        When::EndpointsLock => "if it takes that kind of lock",
        When::Topology => "if the driver reports topology",
        When::WithoutTopology => "if the driver reports no topology",
        When::Attachment => "if the driver attaches volumes",
        When::Cloning => "if the driver clones volumes",
        _ => "under some flags",
    }
}

/// Only the driver knows. These settings say that its authors count on it.
fn topology(instance: &Instance, release: &Release) -> Likelihood {
    let is_confined = |class: &StorageClass| !class.allowed_topologies.items().is_empty();
    let is_stated = instance.line.feature_gate("Topology") == Some(true)
        || instance.line.switch("strict-topology") == Some(true)
        || release.classes.iter().any(|(_, class)| is_confined(class));
    Maybe.max(is_stated.into())
}

fn attachment(release: &Release) -> Likelihood {
    let required = release.drivers.iter().filter(|it| it.1.requires_attachment()).count();
    match (required, release.drivers.len()) {
        (0, 1..) => Never,
        (required, all) if required == all && release.runs(Program::Attacher) => Surely,
        _ => Maybe,
    }
}

fn locks_endpoints(instance: &Instance, release: &Release) -> Likelihood {
    let image = instance.container.image_name();
    if instance.line.variable("ENABLE_LEADER_ELECTION") == Some("false") {
        Never
    } else if ENDPOINTS_LOCKERS.contains(&image) && instance.version.is_none_or(|it| it.0 > 0) {
        Surely
    } else {
        // Later versions of the library take a Lease instead.
        let lease = "update leases.coordination.k8s.io";
        Maybe.min((!release.allows(&instance.workload.account, lease)).into())
    }
}

fn request(
    permission: Permission,
    requests: &Requests,
    by: &Instance,
    release: &Release,
) -> Option<Request> {
    let (namespace, name) = match requests.place {
        Place::Anywhere => (None, None),
        Place::Home => (Some(by.home()), None),
        Place::Lock => (Some(by.lock_namespace()), lock_name(by, release)),
    };
    let is_create = permission.verb == "create";
    let is_lock = |object: &Object| {
        object.kind() == "Lease"
            && object.namespace() == namespace
            && name.as_ref().is_none_or(|name| name == object.name())
    };
    // A chart may ship the lock, so that its role need only name it.
    if is_create && requests.place == Place::Lock && release.objects().any(is_lock) {
        return None;
    }
    Some(Request {
        user: by.workload.account.to_string(),
        permission,
        namespace: namespace.map(str::to_owned),
        name: name.filter(|_| !is_create),
    })
}

fn lock_name(instance: &Instance, release: &Release) -> Option<String> {
    let only_driver = match &release.drivers[..] {
        [(object, _)] if instance.program != Program::Provisioner => Some(object.name()),
        _ => None,
    };
    Some(instance.program.lock_name(instance.serves.as_deref().or(only_driver)?))
}

fn secret_reads<'a>(release: &'a Release, class: &'a Object) -> Vec<Foreseen<'a>> {
    let driver = class.text("/provisioner").or(class.text("/driver"));
    let reads = SECRET_READERS.iter().filter_map(|(purpose, program)| {
        let (name, namespace) = *secrets(class).get(purpose)?;
        let read = |by: &'a Instance| {
            let request = Request {
                user: by.workload.account.to_string(),
                permission: "get secrets".parse().ok()?,
                namespace: fixed(namespace?),
                name: fixed(name),
            };
            // A role may be bound in just the namespaces that have claims.
            let doubt = request.namespace.is_none().then_some("in the namespaces that have claims");
            Some(Foreseen { request, doubt, by, class: Some(class) })
        };
        let readers = release.running(*program);
        let readers = readers.filter(|it| it.serves.is_none() || it.serves.as_deref() == driver);
        // Of several drivers' sidecars, the one that may read it is taken to be the class's.
        readers.filter_map(read).min_by_key(|it| release.refuses(&it.request))
    });
    reads.collect()
}
