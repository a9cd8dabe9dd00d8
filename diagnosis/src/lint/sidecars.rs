//! Whether each job that the objects ask for has a sidecar, and whether each sidecar can run.

use pvcheck_model::finding::{Finding, Kind};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::Object;
use pvcheck_model::variant::Capability;

use super::instance::Instance;
use super::names::served;
use super::release::Release;
use super::{certain_if, found, warning};
use crate::programs::Program;
use crate::programs::layout::SidecarKind;
use crate::programs::settings::Setting;
use crate::rbac::identity;

/// Work that an object asks of a sidecar.
struct Job {
    program: Program,
    sidecar: SidecarKind,
    capability: Capability,
    /// What any program that does the work must be allowed.
    permission: &'static str,
    /// How the object asks for it.
    asks: &'static str,
    /// How to stop asking.
    otherwise: &'static str,
}

const ATTACHMENT: Job = Job {
    program: Program::Attacher,
    sidecar: SidecarKind::Attacher,
    capability: Capability::Mount,
    permission: "patch volumeattachments.storage.k8s.io/status",
    asks: "requires attachment",
    otherwise: "set `attachRequired: false` in the CSIDriver",
};
const EXPANSION: Job = Job {
    program: Program::Resizer,
    sidecar: SidecarKind::Resizer,
    capability: Capability::Expansion,
    permission: "patch persistentvolumeclaims/status",
    asks: "allows expansion",
    otherwise: "set `allowVolumeExpansion: false`",
};
const SNAPSHOTS: Job = Job {
    program: Program::Snapshotter,
    sidecar: SidecarKind::Snapshotter,
    capability: Capability::Snapshots,
    permission: "update volumesnapshotcontents.snapshot.storage.k8s.io/status",
    asks: "offers snapshots",
    otherwise: "remove the class",
};

pub(super) fn check(release: &Release) -> Vec<Finding> {
    let (mut findings, served) = (Vec::new(), served(release));
    for (object, driver) in &release.drivers {
        let is_own = release.input.objects.contains(object);
        if is_own && driver.requires_attachment() && driver.is_persistent() {
            findings.extend(undone(release, object, &ATTACHMENT));
        }
    }
    findings.extend(attached_by_default(release));
    for (object, class) in &release.classes {
        let is_csi = release.drivers.iter().any(|(it, _)| it.name() == class.provisioner);
        if is_csi && !release.runs(Program::CsiProvisioner) {
            findings.extend(unprovisioned(release, object));
        }
        if class.allows_expansion() && served.contains(&*class.provisioner) {
            findings.extend(undone(release, object, &EXPANSION));
        }
    }
    for object in release.input.objects.iter().filter(|it| it.kind() == "VolumeSnapshotClass") {
        if object.text("/driver").is_some_and(|name| served.contains(name)) {
            findings.extend(undone(release, object, &SNAPSHOTS));
        }
    }
    for instance in release.instances.iter().filter(|it| it.workload.is_own && !it.is_wrapped) {
        findings.extend(unelected(instance));
        findings.extend(unknown_settings(instance));
    }
    findings
}

fn undone(release: &Release, object: &Object, job: &Job) -> Option<Finding> {
    let Job { sidecar, asks, otherwise, .. } = job;
    let is_denied = release.declares(job.capability) == Some(false);
    if is_denied || release.runs(job.program) || !release.is_complete() {
        return None;
    }
    let message = format!("{} {asks}, but no {sidecar} runs", identity(object));
    let fix = format!("run {sidecar} beside the driver, or {otherwise}");
    // A driver that provisions from its own code may do the rest there too.
    let is_certain =
        release.runs(Program::CsiProvisioner) && !release.unknown_pod_may(job.permission);
    Some(certain_if(is_certain, found(Kind::MissingSidecar, object, message, fix)))
}

/// Kubernetes attaches the volumes of a driver that has no CSIDriver.
fn attached_by_default(release: &Release) -> Option<Finding> {
    let controller = release.running(Program::CsiProvisioner).find(|it| it.workload.is_own)?;
    let create = "create csidrivers.storage.k8s.io";
    let is_made = release.pods.iter().any(|pod| release.allows(&pod.workload.account, create));
    if is_made || !release.drivers.is_empty() {
        return None;
    }
    let job = Job {
        asks: "has no CSIDriver, so its volumes require attachment",
        otherwise: "add a CSIDriver with `attachRequired: false`",
        ..ATTACHMENT
    };
    undone(release, controller.workload.object, &job)
}

fn unprovisioned(release: &Release, class: &Object) -> Option<Finding> {
    let message = format!("{} names a CSI driver, but no csi-provisioner runs", identity(class));
    let fix = "run csi-provisioner beside the driver, unless the driver provisions by itself";
    let creates = "create persistentvolumes";
    let may_provision = release.pods.iter().any(|it| release.allows(&it.workload.account, creates));
    let finding = certain_if(!may_provision, found(Kind::NoProvisioner, class, message, fix));
    release.is_complete().then_some(finding)
}

fn unelected(instance: &Instance) -> Option<Finding> {
    let workload = instance.workload;
    let is_per_node = instance.line.switch("node-deployment") == Some(true);
    let copies = match workload.replicas() {
        _ if instance.elects() || is_per_node => return None,
        _ if workload.id.kind == "DaemonSet" => "a copy on each node".to_owned(),
        1 => return None,
        replicas => format!("{replicas} copies"),
    };
    let message = format!("{} runs {copies} of {instance} with no leader election", workload.id);
    let finding = |fix| found(Kind::NoLeaderElection, workload.object, message, fix);
    match instance.program {
        // The library elects a leader by default.
        Program::Provisioner => (instance.line.variable("ENABLE_LEADER_ELECTION") == Some("false"))
            .then(|| finding("set ENABLE_LEADER_ELECTION to true, or run one replica")),
        Program::LocalPath => Some(warning(finding("run one replica, since it takes no lock"))),
        _ => {
            let is_unread =
                instance.line.value("leader-election").is_some_and(|it| it.contains('$'));
            let finding = finding("pass `--leader-election`, or run one replica");
            Some(certain_if(workload.replicas() > 1 && !is_unread, finding))
        }
    }
}

fn unknown_settings(instance: &Instance) -> Vec<Finding> {
    let Some(version) = instance.known_version() else { return Vec::new() };
    let lacked = instance.program.settings().filter(|it| !it.versions.contains(version));
    let given = lacked.filter(|setting| setting.is_in(&instance.line));
    let finding = |setting: &Setting| {
        let id = &instance.workload.id;
        let message =
            format!("{instance} in {id} does not have {setting}, and exits when given it");
        found(Kind::CrashLoop, instance.workload.object, message, format!("remove {setting}"))
    };
    given.map(finding).collect()
}
