//! What to do about a finding of each kind.

use pvcheck_model::finding::{Blame, Cause, Finding, Fix, Kind};

use crate::rbac::Rbac;
use crate::text::families;

/// Gives a finding its fix, unless it has one. A denial also gets its root cause from `rbac`.
pub fn advise(finding: &mut Finding, rbac: &Rbac) {
    rbac.explain(finding);
    if finding.fix.is_none() {
        finding.fix = fix_for(finding);
    }
    finding.blame = finding.blame.or_else(|| blame_for(finding.kind));
}

fn blame_for(kind: Kind) -> Option<Blame> {
    match kind {
        Kind::Other => None,
        Kind::CloudDenied => Some(Blame::Backend),
        Kind::QuotaExceeded
        | Kind::NoVolumePlugin
        | Kind::MissingStorageClass
        | Kind::ExpansionNotAllowed => Some(Blame::Claim),
        _ => Some(families::first_of(kind).map_or(Blame::Chart, |family| family.blame)),
    }
}

fn fix_for(finding: &Finding) -> Option<Fix> {
    let name = finding.name.as_deref();
    let named = |what: &str| name.map_or(format!("the {what}"), |name| format!("{what} {name}"));
    let mut snippet = None;
    let summary = match finding.kind {
        Kind::RbacDenied | Kind::CloudDenied | Kind::Other => return None,
        Kind::RbacEscalation => "give the account every permission that it \
            grants to others"
            .to_owned(),
        Kind::Unauthenticated => "let the pod use its own service account token, \
            and read the token again when it rotates"
            .to_owned(),
        Kind::AdmissionDenied if finding.message.contains("violates PodSecurity") => {
            snippet = Some("pod-security.kubernetes.io/enforce: privileged".to_owned());
            "make the pod meet the Pod Security level, \
             or label its namespace to admit it"
                .to_owned()
        }
        Kind::AdmissionDenied => "change the object to satisfy the policy, or exempt it; \
            no RBAC rule helps"
            .to_owned(),
        Kind::QuotaExceeded => "raise the quota, or ask for less; no RBAC rule helps".to_owned(),
        Kind::MissingApi => "install the API's CRDs, or use a release that asks for a version \
            which the cluster serves"
            .to_owned(),
        Kind::MissingServiceAccount => {
            let namespace = finding.namespace.clone().and_then(Option::<String>::from);
            snippet = name.zip(namespace).map(|(name, namespace)| {
                format!(
                    "apiVersion: v1\nkind: ServiceAccount\nmetadata:\n  name: {name}\n  \
                    namespace: {namespace}"
                )
            });
            format!("create {}, or correct `serviceAccountName`", named("service account"))
        }
        Kind::NoVolumePlugin => "install a CSI driver for this storage, \
            and name it as the class's `provisioner`"
            .to_owned(),
        Kind::MissingStorageClass => {
            format!("create {}, or correct the claim's `storageClassName`", named("storage class"))
        }
        Kind::NoProvisioner if finding.cause == Some(Cause::InTreeNeedsDriver) => {
            format!("install {}", named("CSI driver"))
        }
        Kind::NoProvisioner => format!(
            "run {}, or set the class's `provisioner` to the name that \
            yours serves",
            named("provisioner")
        ),
        Kind::NoSnapshotController => "install snapshot-controller from \
            kubernetes-csi/external-snapshotter; the csi-snapshotter sidecar does \
            not replace it"
            .to_owned(),
        Kind::DriverNotRegistered => "run the driver's node plugin on that node, \
            and check that it registers in the kubelet's own folder"
            .to_owned(),
        Kind::SelflinkRemoved => "use a release of the provisioner that was built for Kubernetes \
            1.20 or later"
            .to_owned(),
        Kind::ExpansionNotAllowed => {
            snippet = Some("allowVolumeExpansion: true".to_owned());
            "allow expansion in the claim's storage class".to_owned()
        }
        Kind::CrashLoop => "mend what the container's last output reports; \
            its arguments and mounts are the usual cause"
            .to_owned(),
        Kind::ImagePull => "correct the image's name or tag, \
            or supply the image with `--load`"
            .to_owned(),
        Kind::MissingSidecar => "run the sidecar beside the driver".to_owned(),
        Kind::DriverNameMismatch => "use the driver's own name everywhere".to_owned(),
        Kind::NoLeaderElection => "pass `--leader-election`, or run one replica".to_owned(),
        kind => return Some(families::first_of(kind)?.fix(name)),
    };
    Some(Fix { summary, snippet })
}
