//! Failures to provision, mount, grow or snapshot a volume.

use pvcheck_model::finding::Kind;

use super::Hit;
use super::message::{Message, Pattern};

/// A family with one meaning. In its text, `{}` stands for the group `name` with a space before it.
struct Family(Kind, Pattern, &'static str);

static FAMILIES: [Family; 6] = [
    Family(
        Kind::NoVolumePlugin,
        Pattern::new(
            "volumeplugin",
            r"no (?:provisionable)? volume plugin matched (?<next> name :)?",
        ),
        "no volume plugin matches the class's provisioner{}",
    ),
    Family(
        Kind::MissingStorageClass,
        Pattern::new(
            "storageclass",
            r#"storageclass (?:es)? (?:\.storage\.k8s\.io)? "+ (?<name>[a-z0-9.-]+) "+ not found"#,
        ),
        "storage class{} does not exist",
    ),
    Family(
        Kind::MissingStorageClass,
        Pattern::new(
            "nostorageclass",
            r"no persistent volumes available for this claim and no storage class is set",
        ),
        "the claim names no storage class, and there is no default one",
    ),
    Family(
        Kind::DriverNotRegistered,
        Pattern::new(
            "driver",
            r#"driver name "* (?<name>[a-z0-9._-]+?) "* not found in the list of registered csi
                 drivers
               | csinode "* [a-z0-9.-]+? "* (?<next> does not contain driver)"#,
        ),
        "CSI driver{} has not registered with the kubelet",
    ),
    Family(
        Kind::SelflinkRemoved,
        Pattern::new("selflinkwasempty", r"selflink was empty"),
        "the program needs selfLink, which Kubernetes has not set since 1.20",
    ),
    Family(
        Kind::ExpansionNotAllowed,
        Pattern::new("canberesized", r"only dynamically provisioned pvc can be resized"),
        "the claim cannot grow: it was not provisioned by a class that allows expansion",
    ),
];

static FAILURE: Pattern = Pattern::new(
    "fail",
    r#"failed to provision volume with storageclass "* [a-z0-9.-]+ "* :
       | (?: mountvolume | attachvolume | unmountvolume | mapvolume ) \. [a-z]+? failed for volume "
       | resize volume "+ [^"]+ "+ by resizer "+ [^"]+ "+ failed :
       | failed to (?: take snapshot of the volume [a-z0-9:._/#-]*
         | create snapshot (?:content with error)? | check and update snapshot content ) :
       | (?: create | delete | controllerpublish | controllerexpand | nodestage
         | nodepublish ) (?:volume|snapshot) failed (?:with error)? :
       | failed to (?: get | set default ) snapshot class with error | volume deletion failed :
         | error expanding volume "
       | detachvolume \. detach failed for volume | grpc error : rpc error"#,
);
static WARNING: Pattern = Pattern::new(
    "warning",
    r#"warning (?: "? reason : "? )? (?: provisioningfailed | volumefaileddelete
         | volumeresizefailed | failedattachvolume
                                      | snapshotcontentcreationfailed | failedmapvolume )"#,
);
/// What a healthy provisioner says on its way to success.
pub(super) static PASSING: Pattern = Pattern::new(
    "",
    r#"snapshot "* [a-z0-9./-]* "* is not (?:ready|bound) | the object has been modified
         | code = aborted
       | already exists for volume | operation with the given volume | is being deleted
         | being terminated
       | is still attached to node | cache : timed out waiting
       | couldn"t get resource list for | would violate podsecurity | failing open
       | volumegroupsnapshot [a-z]* with error | retrying syncing | is deprecated in v1
       | neither --kubeconfig nor --master | watch (?: of .{1,80} )? ended with"#,
);

pub(super) fn read(message: &Message, hits: &mut Vec<Hit>) {
    for Family(kind, pattern, text) in &FAMILIES {
        for found in message.all(pattern) {
            let name =
                found.name("name").or_else(|| message.word(found.range("next")?.end, "./-_"));
            let named = name.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
            let mut hit = Hit::new(found.start(), *kind, text.replace("{}", &named));
            hit.finding.name = name;
            hits.push(hit);
        }
    }
}

/// The failures that none of `named`, which is in order, explains.
pub(super) fn other_failures(message: &Message, named: &[Hit]) -> Vec<Hit> {
    let failures = message.all(&FAILURE).map(|found| (found.start(), false));
    let warnings = message.all(&WARNING).map(|found| (found.start(), true));
    let mut starts: Vec<_> = failures.chain(warnings).collect();
    starts.sort_unstable();
    let mut hits = Vec::new();
    for (index, &(at, is_event)) in starts.iter().enumerate() {
        let next = starts.get(index + 1).map(|&(next, _)| next);
        let end = next.unwrap_or(message.len());
        // Errors wrap each other, and the innermost says the most.
        let wraps_next = next.is_some_and(|next| {
            next - at < 400 && (is_event || !message.written(at..next + 1).contains('\n'))
        });
        let explained =
            named.get(named.partition_point(|hit| hit.at < at)).is_some_and(|hit| hit.at < end);
        if !wraps_next && !explained && message.within(&PASSING, at..end).next().is_none() {
            hits.push(Hit::new(at, Kind::Other, message.quote(at)));
        }
    }
    hits
}
