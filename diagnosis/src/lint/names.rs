//! Whether the classes, the CSIDriver and the pods agree on the driver's name.

use std::collections::BTreeSet;

use pvcheck_model::finding::{Cause, Finding, Kind};
use pvcheck_model::object::Object;

use super::release::{Pod, Release};
use super::{certain_if, found, warning};
use crate::programs::{CommandLine, Program};
use crate::rbac::identity;

const IN_TREE: &str = "kubernetes.io/";
/// The in-tree plugins whose work Kubernetes hands to a CSI driver.
const MIGRATED: [(&str, &str); 7] = [
    ("aws-ebs", "ebs.csi.aws.com"),
    ("azure-disk", "disk.csi.azure.com"),
    ("azure-file", "file.csi.azure.com"),
    ("cinder", "cinder.csi.openstack.org"),
    ("gce-pd", "pd.csi.storage.gke.io"),
    ("portworx-volume", "pxd.portworx.com"),
    ("vsphere-volume", "csi.vsphere.vmware.com"),
];
/// The in-tree plugins that are gone, each with the first minor version that lacks it.
const REMOVED: [(&str, u32); 5] =
    [("scaleio", 22), ("quobyte", 25), ("storageos", 25), ("glusterfs", 26), ("rbd", 31)];

pub(super) fn check(release: &Release) -> Vec<Finding> {
    let mut findings: Vec<_> = release.linux_pods().filter_map(|it| pod(release, it)).collect();
    for (object, class) in &release.classes {
        findings.extend(match class.provisioner.strip_prefix(IN_TREE) {
            Some(plugin) => in_tree(release, object, plugin),
            None => unserved(release, object, &class.provisioner, Kind::NoProvisioner),
        });
    }
    for object in release.input.objects.iter().filter(|it| it.kind() == "VolumeSnapshotClass") {
        let name = object.text("/driver").unwrap_or_default();
        findings.extend(unserved(release, object, name, Kind::DriverNameMismatch));
    }
    findings
}

/// The name that a pod's driver is told to use. A word with no dot is rather a mode of the driver.
fn told<'a>(pod: &'a Pod) -> Option<&'a str> {
    pod.layout.driver()?.name.as_deref().filter(|name| name.contains('.'))
}

/// The names that the release says that it serves.
pub(super) fn served<'a>(release: &'a Release) -> BTreeSet<&'a str> {
    let drivers = release.drivers.iter().map(|(object, _)| object.name());
    let provisioners = release.instances.iter().filter_map(|it| it.serves.as_deref());
    drivers.chain(release.pods.iter().filter_map(told)).chain(provisioners).collect()
}

fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(names).join(" and ")
}

fn pod(release: &Release, pod: &Pod) -> Option<Finding> {
    let (id, object) = (&pod.workload.id, pod.workload.object);
    let declared: Vec<_> = release.drivers.iter().map(|(object, _)| object.name()).collect();
    let provisioners: Vec<_> = release.running(Program::CsiProvisioner).collect();
    let fix = "use one name for the driver everywhere";
    let mismatch = |message| found(Kind::DriverNameMismatch, object, message, fix);
    match (told(pod), &declared[..], &provisioners[..]) {
        (Some(name), [], [only]) => {
            let other = only.serves.as_ref().filter(|other| *other != name)?;
            let controller = &only.workload.id;
            Some(mismatch(format!("{id} serves {name}, but {controller} serves {other}")))
        }
        (Some(name), [_, ..], _) if !declared.contains(&name) => {
            // A chart of several drivers need not ship a CSIDriver for each.
            let is_only = provisioners.len() <= declared.len();
            let message = format!("{id} serves {name}, but the CSIDriver is {}", listed(declared));
            Some(certain_if(is_only, mismatch(message)))
        }
        // The name is built into the driver, and by custom its socket's folder has that name too.
        (None, [only], _) => {
            let socket = pod.layout.registration()?.driver_socket?;
            let folder = socket.parent()?.file_name()?.to_str()?;
            let is_classed = release.classes.iter().any(|(_, class)| class.provisioner == folder);
            let message =
                format!("{id} registers in the folder {folder}, but the CSIDriver is {only}");
            let is_a_name = is_classed || folder.matches('.').count() > 1;
            (folder != *only && is_a_name).then(|| warning(mismatch(message)))
        }
        _ => None,
    }
}

fn in_tree(release: &Release, class: &Object, plugin: &str) -> Option<Finding> {
    let start = format!("{} names the in-tree plugin {IN_TREE}{plugin}", identity(class));
    if let Some((_, driver)) = MIGRATED.iter().find(|(name, _)| *name == plugin) {
        let message = format!("{start}, whose CSI driver {driver} is not among the objects");
        let finding = Finding {
            cause: Some(Cause::InTreeNeedsDriver),
            name: Some((*driver).to_owned()),
            ..found(Kind::NoProvisioner, class, message, format!("install CSI driver {driver}"))
        };
        let is_certain = release.is_complete() && !release.runs(Program::CsiProvisioner);
        return (!served(release).contains(driver)).then(|| certain_if(is_certain, finding));
    }
    let (_, minor) = REMOVED.iter().find(|(name, _)| *name == plugin)?;
    let message = format!("{start}, which Kubernetes 1.{minor} removed");
    let fix = "install a CSI driver for this storage, and name it as the class's `provisioner`";
    (release.input.kubernetes >= *minor).then(|| found(Kind::NoVolumePlugin, class, message, fix))
}

fn unserved(release: &Release, class: &Object, name: &str, kind: Kind) -> Option<Finding> {
    let served = served(release);
    // A program that pvcheck does not know may be given the name in any flag or variable.
    let is_given = |line: CommandLine| {
        let words = line.words().iter().filter_map(|word| word.rsplit('=').next());
        words.chain(line.variables().map(|(_, value)| value)).any(|value| value == name)
    };
    let mut lines = release.pods.iter().flat_map(Pod::others).map(CommandLine::of);
    if served.contains(name) || lines.any(is_given) {
        return None;
    }
    let has_unnamed = release.unknown_pod_may("create persistentvolumes")
        || release.running(Program::Provisioner).any(|it| it.serves.is_none())
        || release.running(Program::CsiProvisioner).count() > served.len();
    let id = identity(class);
    let message = match served.is_empty() {
        true if has_unnamed || !release.is_complete() => return None,
        true => format!("{id} names {name}, which nothing among the objects serves"),
        false => format!("{id} names {name}, but the objects serve {}", listed(served.clone())),
    };
    let finding = found(kind, class, message, "use the name that the provisioner serves");
    let is_certain = !served.is_empty() && !has_unnamed && release.is_complete();
    Some(certain_if(is_certain, Finding { name: Some(name.to_owned()), ..finding }))
}
