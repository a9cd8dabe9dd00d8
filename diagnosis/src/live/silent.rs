//! Failures that print nothing, or only a Normal event.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode};
use pvcheck_model::finding::{Cause, Excerpt, Finding, Fix, Kind};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::k8s::{AnyObject, VolumeSnapshot};
use pvcheck_model::wait::Stage;

use super::Diagnosis;
use super::callers::{Activity, Caller};
use super::table::PATIENCE;
use super::waits::{Context, runs};
use crate::live::objects::{class_of, driver_of};
use crate::live::waits::containers;
use crate::programs::{CommandLine, LOCAL_PATH_NAME, PROVISIONING, Program, mentions};

impl Diagnosis {
    /// A silent failure that the audit log proves: nothing that could do the work is there.
    pub(super) fn proven_silence(&self, context: &Context, now: Timestamp) -> Option<Finding> {
        if !self.has_audit_log || now.duration_since(context.wait.since) < PATIENCE {
            return None;
        }
        let finding = self.likely_silence(context)?;
        let is_proven = match finding.kind {
            Kind::NoSnapshotController => !self.objects.workloads().any(|workload| {
                workload.replicas() != Some(0) && runs(workload, Program::SnapshotController)
            }),
            _ => context.driver.is_some_and(|driver| !self.anyone_could_serve(driver)),
        };
        is_proven.then_some(finding)
    }

    /// The silent failure that fits a wait on whose object nothing has acted.
    pub(super) fn likely_silence(&self, context: &Context) -> Option<Finding> {
        match context.wait.stage {
            Stage::Snapshot => self.no_snapshot_controller(context),
            stage if PROVISIONING.contains(&stage) => self.no_provisioner(context),
            _ => None,
        }
    }

    fn no_snapshot_controller(&self, context: &Context) -> Option<Finding> {
        let snapshot = context.first::<VolumeSnapshot>()?;
        let is_untouched = snapshot.status.is_none() && snapshot.metadata.finalizers.is_none();
        // csi-snapshotter follows only the contents, and csi-provisioner only the snapshots.
        let is_controller = |(caller, activity): (&Caller, &Activity)| {
            Program::named(&caller.binary) == Some(Program::SnapshotController)
                || activity.follows("volumesnapshots") && activity.follows("volumesnapshotcontents")
        };
        if !is_untouched || self.callers.iter().any(is_controller) {
            return None;
        }
        let id = snapshot.reference();
        Some(Finding {
            kind: Kind::NoSnapshotController,
            message: "no snapshot controller is running: nothing acts on VolumeSnapshots, \
                so they never get a status"
                .to_owned(),
            evidence: vec![
                self.observation(format!("status of {id}"), "no status and no finalizer"),
            ],
            ..Finding::default()
        })
    }

    fn no_provisioner(&self, context: &Context) -> Option<Finding> {
        let claim = context.first::<PersistentVolumeClaim>()?;
        let driver = context.driver?;
        let class = class_of(&self.objects, claim)?;
        // Kubernetes sets this once it hands the claim over, which may have to wait for a pod.
        claim.provisioner()?;
        let is_served = self.is_taken_up(context)
            || self.served.contains(driver)
            || self
                .objects
                .of_kind(PersistentVolume::KIND)
                .any(|volume| driver_of(&self.objects, volume) == Some(driver))
            || self
                .callers
                .iter()
                .any(|(_, activity)| activity.takes_lock(Program::Provisioner, driver));
        if is_served {
            return None;
        }
        let (named, name) = (&class.provisioner, class.name());
        let is_in_tree = named != driver;
        let message = match is_in_tree {
            true => format!(
                "class {name} names the in-tree plugin {named}, which Kubernetes hands to the CSI \
                 driver {driver}, and that driver is not running"
            ),
            false => format!("nothing serves the provisioner name {driver} of class {name}"),
        };
        let installed = Vec::from_iter(self.installed_provisioners()).join(" or ");
        let is_misnamed = !is_in_tree && !installed.is_empty() && !self.is_installed(driver);
        let message = match is_misnamed {
            true => format!("{message}; the driver that is installed is {installed}"),
            false => message,
        };
        let summary = format!("set the class's `provisioner` to {installed}");
        let object = class.reference();
        let seen = format!("handed to {driver}, and no provisioner has taken it up");
        Some(Finding {
            kind: Kind::NoProvisioner,
            message,
            name: Some(driver.to_owned()),
            fix: is_misnamed.then_some(Fix { summary, snippet: None }),
            cause: is_in_tree.then_some(Cause::InTreeNeedsDriver),
            source: self.rbac.source(&object),
            object: Some(object),
            evidence: vec![self.observation(format!("status of {}", claim.reference()), &seen)],
            ..Finding::default()
        })
    }

    /// Whether anything might yet turn out to serve this name, as a provisioner that is slow would.
    fn anyone_could_serve(&self, driver: &str) -> bool {
        let provisions = |user: &str| self.may(user, "create persistentvolumes");
        // csi-provisioner names its lock after its driver.
        let has_other_lock = |user: &str| {
            self.callers.iter().any(|(caller, activity)| {
                caller.user == user
                    && Program::named(&caller.binary) == Some(Program::CsiProvisioner)
                    && !activity.locks.is_empty()
            })
        };
        let workload_could = |workload: &AnyObject| {
            let Some(user) = self.owned_user(workload.account()) else {
                return runs(workload, Program::Provisioner) && mentions(workload, driver);
            };
            let is_named_otherwise = containers(workload).any(|spec| match Program::of(spec) {
                Some(Program::CsiProvisioner) => {
                    has_other_lock(&user) || self.drivers_have_other_names(driver)
                }
                // It may be given its name through a ConfigMap, where we cannot see it.
                Some(Program::LocalPath) => {
                    let indirect =
                        spec.variable("PROVISIONER_NAME").is_some_and(|it| it.value.is_none());
                    !(indirect || spec.env_from.is_some() || mentions(workload, driver))
                }
                _ => false,
            });
            (runs(workload, Program::Provisioner) || provisions(&user)) && !is_named_otherwise
        };
        let stranger_could = |(caller, activity): (&Caller, &Activity)| {
            let is_named_otherwise = match Program::named(&caller.binary) {
                Some(Program::LocalPath) => driver != LOCAL_PATH_NAME,
                Some(Program::Provisioner | Program::CsiProvisioner) => {
                    has_other_lock(&caller.user)
                }
                other => other.is_some(),
            };
            !self.owned.contains(&caller.user)
                && activity.follows("persistentvolumeclaims")
                && provisions(&caller.user)
                && !is_named_otherwise
        };
        self.objects.workloads().any(workload_could) || self.callers.iter().any(stranger_could)
    }

    /// The names under which node plugins have registered.
    pub(super) fn registered_drivers(&self) -> impl Iterator<Item = &str> {
        self.objects.all::<CSINode>().flat_map(|node| &node.spec.drivers).map(|it| &*it.name)
    }

    /// The names that are known to be served. A CSIDriver object may be as misnamed as a class.
    fn installed_provisioners(&self) -> BTreeSet<String> {
        let containers = self.owned_pods().flat_map(|(pod, _)| pod.containers());
        let configured = containers.filter_map(|spec| {
            let line = CommandLine::of(spec);
            let given = line.value("provisioner-name").or(line.variable("PROVISIONER_NAME"));
            let default = (Program::of(spec)? == Program::LocalPath).then_some(LOCAL_PATH_NAME);
            given.or(default).filter(|name| line.is_settled(name)).map(str::to_owned)
        });
        let seen = self.registered_drivers().map(str::to_owned).chain(self.served.iter().cloned());
        configured.chain(seen).collect()
    }

    fn is_installed(&self, driver: &str) -> bool {
        self.installed_provisioners().contains(driver)
    }

    /// Whether each of the variant's csi-provisioners is accounted for by a driver of another name.
    fn drivers_have_other_names(&self, driver: &str) -> bool {
        let registered: BTreeSet<_> = self.registered_drivers().collect();
        let own = self.rbac.own_workloads().filter_map(|id| self.objects.any(id));
        let sidecars = own.filter(|workload| runs(workload, Program::CsiProvisioner)).count();
        let declared = self.objects.all::<CSIDriver>().count();
        !registered.contains(driver) && registered.len() >= sidecars.max(declared).max(1)
    }

    fn observation(&self, origin: String, text: &str) -> Excerpt {
        Excerpt { origin, time: Some(self.latest), text: text.to_owned() }
    }
}
