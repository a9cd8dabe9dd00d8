//! What a wait is about: its objects, its driver, and the accounts that work for that driver.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Container, PersistentVolume, PersistentVolumeClaim, PodSpec};
use k8s_openapi::api::storage::v1::CSIDriver;
use pvcheck_model::evidence::Request;
use pvcheck_model::k8s::AnyObject;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::ObjectRef;
use pvcheck_model::wait::{Stage, Wait};

use super::Diagnosis;
use super::callers::Caller;
use super::pods::belongs_to;
use crate::live::objects::{driver_of, related};
use crate::programs::{PROVISIONING, Program, mentions};

pub(super) struct Context<'a> {
    pub wait: &'a Wait,
    /// The wait's objects, and those that they lead to.
    pub related: Vec<ObjectRef>,
    /// Those of them that have been seen.
    pub objects: Vec<&'a AnyObject>,
    /// The name of the provisioner or driver.
    pub driver: Option<&'a str>,
}

impl<'a> Context<'a> {
    /// The first object of this kind, which is the one that the wait is for.
    pub fn first<K: KnownKind>(&self) -> Option<&'a K> {
        self.objects.iter().find_map(|object| object.downcast())
    }

    /// Whether events about this object bear on the wait.
    pub fn concerns(&self, id: &ObjectRef) -> bool {
        if self.wait.stage != Stage::Install {
            return self.related.contains(id);
        }
        // A wait for a class to appear depends on every workload.
        self.related.iter().all(|awaited| awaited.namespace.is_none())
            || self.related.iter().any(|awaited| belongs_to(id, awaited))
    }

    /// Whether a name is that of a related object, or was made from one, as a helper pod's is.
    pub fn gave_name(&self, name: &str) -> bool {
        let mut uids = self.objects.iter().filter_map(|object| object.meta().uid.as_ref());
        uids.any(|uid| name.contains(uid))
            || self.related.iter().any(|id| {
                id.name == name || id.kind == PersistentVolume::KIND && name.ends_with(&id.name)
            })
    }
}

pub(super) fn containers(workload: &AnyObject) -> impl Iterator<Item = &Container> {
    workload.pod_spec().into_iter().flat_map(PodSpec::all_containers)
}

pub(super) fn runs(workload: &AnyObject, program: Program) -> bool {
    program.runs_in(containers(workload))
}

impl Diagnosis {
    pub(super) fn context<'a>(&'a self, wait: &'a Wait) -> Context<'a> {
        let related = related(&self.objects, &wait.objects);
        let objects: Vec<_> = related.iter().filter_map(|id| self.objects.any(id)).collect();
        let driver = objects.iter().find_map(|object| driver_of(&self.objects, object));
        Context { wait, related, objects, driver }
    }

    /// Whether the roles seen so far let `user` do this in the whole cluster.
    pub fn may(&self, user: &str, permission: &str) -> bool {
        permission.parse().is_ok_and(|permission| {
            self.rbac.allows(&Request { user: user.to_owned(), permission, ..Request::default() })
        })
    }

    /// Which program a caller is, by its name or else by what it asks for.
    pub(super) fn program_of(&self, caller: &Caller, driver: Option<&str>) -> Option<Program> {
        Program::named(&caller.binary).or_else(|| {
            let activity = self.callers.get(caller)?;
            let asks = |verb: &str, resource: &str| {
                activity.asked.keys().any(|asked| asked.verb == verb && asked.resource == resource)
            };
            let takes_lock =
                driver.is_some_and(|driver| activity.takes_lock(Program::Provisioner, driver));
            if takes_lock || asks("create", "persistentvolumes") {
                return Some(Program::Provisioner);
            }
            let attaches = asks("patch", "volumeattachments")
                || activity.follows("volumeattachments")
                    && self.may(&caller.user, "patch volumeattachments.storage.k8s.io/status");
            attaches.then_some(Program::Attacher)
        })
    }

    /// Whether the wait depends on this user's copy of the program. Where several accounts run it
    /// and nothing tells which serves the driver, none is taken to.
    pub(super) fn depends_on(&self, context: &Context, user: &str, program: Program) -> bool {
        if !self.needs_program(context, program) {
            return false;
        }
        let job = program.general();
        let driver = context.driver.unwrap_or_default();
        let locking = self.callers.iter().filter(|(_, activity)| activity.takes_lock(job, driver));
        let locking: BTreeSet<_> = locking.map(|(caller, _)| caller.user.as_str()).collect();
        if !locking.is_empty() {
            return locking.contains(user);
        }
        let mut others = BTreeSet::new();
        let mut naming = BTreeSet::new();
        for workload in self.objects.workloads() {
            let Some(owner) = self.owned_user(workload.account()) else { continue };
            let could_serve = runs(workload, job)
                || job == Program::Provisioner && self.may(&owner, "create persistentvolumes");
            if (could_serve || owner == user) && !driver.is_empty() && mentions(workload, driver) {
                naming.insert(owner);
            } else if could_serve && owner != user {
                others.insert(owner);
            }
        }
        match naming.is_empty() {
            true => others.is_empty(),
            false => naming.iter().all(|owner| owner == user),
        }
    }

    /// Whether the program has a part in the wait at all.
    fn needs_program(&self, context: &Context, program: Program) -> bool {
        let volume = context.first::<PersistentVolume>();
        match context.wait.stage {
            Stage::DeleteVolume => volume.is_none_or(|volume| !volume.is_retained()),
            Stage::Mount | Stage::Detach if program == Program::Attacher => {
                let driver =
                    context.driver.and_then(|name| self.objects.get(&CSIDriver::named(name)));
                volume.is_some_and(|volume| volume.csi().is_some())
                    && driver.is_none_or(CSIDriver::requires_attachment)
            }
            _ => true,
        }
    }

    /// Whether a provisioner has begun work on the awaited claim, and so has finished starting.
    pub(super) fn is_taken_up(&self, context: &Context) -> bool {
        let claim = context.related.iter().find(|id| id.kind == PersistentVolumeClaim::KIND);
        PROVISIONING.contains(&context.wait.stage)
            && claim.and_then(|id| self.traces.get(id)).is_some_and(|trace| trace.taken_up)
    }
}
