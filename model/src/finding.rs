//! A finding: one cause of a failure, with its evidence and its fix.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::input::Source;
use crate::object::ObjectRef;

/// One cause of a failure. Its JSON form is a contract: fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    /// The family of failure.
    pub kind: Kind,
    /// Whether it is certain. All that a cluster or a log has shown is.
    pub severity: Severity,
    /// A stable code that tells apart the failures of one kind, such as `no-mount-helper`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub family: Option<String>,
    /// The cause, in one line of prose.
    pub message: String,
    /// The user name that was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The verb that was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verb: Option<String>,
    /// The API group, which is empty for the core group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The plural resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    /// The subresource, or `null`.
    pub subresource: Option<String>,
    /// The name of the object concerned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Where it happened. It is left out where the evidence does not say.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub namespace: Option<Scope>,
    /// The cloud that refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<Cloud>,
    /// The cloud action that was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    /// The root cause, where the evidence settles it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// The object to change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectRef>,
    /// The file or chart template that holds the object to change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// What to change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<Fix>,
    /// Whose fault such a failure usually is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blame: Option<Blame>,
    /// The command that shows more, where the evidence stops short of the cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// The reason given in config, where this denial is allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed: Option<String>,
    /// The first few things that show it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<Excerpt>,
}

/// Keeps `null`, which is cluster scope, apart from a key that is absent.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Scope>, D::Error> {
    Scope::deserialize(deserializer).map(Some)
}

/// A namespace, or the whole cluster. In JSON it is the namespace's name or `null`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Option<String>", into = "Option<String>")]
pub enum Scope {
    /// The whole cluster.
    Cluster,
    /// One namespace.
    Namespace(String),
}

impl From<Option<String>> for Scope {
    fn from(namespace: Option<String>) -> Self {
        namespace.map_or(Self::Cluster, Self::Namespace)
    }
}

impl From<Scope> for Option<String> {
    fn from(scope: Scope) -> Self {
        match scope {
            Scope::Cluster => None,
            Scope::Namespace(namespace) => Some(namespace),
        }
    }
}

/// How sure a finding is. The less sure comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// It depends on something that the objects do not show, and fails nothing.
    Warning,
    /// It is certain.
    #[default]
    Error,
}

/// The family of a finding.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// No RBAC rule lets the account make the request.
    RbacDenied,
    /// The account tried to grant permissions that it does not hold.
    RbacEscalation,
    /// The API server did not accept the caller's credentials.
    Unauthenticated,
    /// A cloud's IAM refused a call.
    CloudDenied,
    /// Pod Security, a webhook or a policy refused an object.
    AdmissionDenied,
    /// A quota is used up.
    QuotaExceeded,
    /// The cluster does not serve an API that is needed.
    MissingApi,
    /// A pod names a service account that does not exist.
    MissingServiceAccount,
    /// The class names an in-tree plugin that no longer provisions.
    NoVolumePlugin,
    /// A claim names a class that does not exist.
    MissingStorageClass,
    /// Nothing serves the class's provisioner name.
    NoProvisioner,
    /// Nothing acts on snapshots.
    NoSnapshotController,
    /// The CSI node plugin has not registered with the kubelet.
    DriverNotRegistered,
    /// The program needs `selfLink`, which Kubernetes no longer sets.
    SelflinkRemoved,
    /// The class does not allow its volumes to grow.
    ExpansionNotAllowed,
    /// A container keeps exiting.
    CrashLoop,
    /// An image cannot be had.
    ImagePull,
    /// The node lacks a mount helper, a host program or a kernel module.
    MissingNodePrerequisite,
    /// The file server refuses the mount.
    MountRefused,
    /// The storage server cannot be resolved or reached.
    BackendUnreachable,
    /// Another node or machine holds the volume.
    VolumeInUse,
    /// A call, an attachment or a helper pod does not finish.
    OperationTimeout,
    /// The volume and the node do not fit, or the node reports no topology.
    TopologyMismatch,
    /// There is no space, or a node has reached its limit on volumes.
    NoCapacity,
    /// A Secret that a class or a volume names does not exist.
    MissingSecret,
    /// The kubelet's folder is elsewhere, or is not a shared mount.
    BadHostPath,
    /// A finalizer or an attachment holds an object.
    StuckDeleting,
    /// There is no such snapshot class, no default one, or several.
    MissingSnapshotClass,
    /// The access mode, capability or size cannot be had.
    UnsupportedRequest,
    /// Ownership cannot be set, or the workload cannot write.
    VolumePermissions,
    /// An install or upgrade meets a fixed field, or another owner.
    ObjectConflict,
    /// The driver's socket does not answer.
    DriverUnreachable,
    /// Checking or formatting the device fails.
    FilesystemError,
    /// A class or a CSIDriver asks for work that no sidecar does.
    MissingSidecar,
    /// A snapshot class or a CSIDriver has another name than the driver's.
    DriverNameMismatch,
    /// Several copies of a controller run with no leader election.
    NoLeaderElection,
    /// A failure of none of the named kinds.
    #[default]
    Other,
}

/// The root cause of a finding, as a stable code.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// No rule grants the request.
    MissingRule,
    /// The rule is there, but its binding names another namespace or account.
    WrongBindingSubject,
    /// The rule is in a Role in another namespace.
    RoleInWrongNamespace,
    /// The binding's role does not exist.
    MissingRole,
    /// The pod runs as `default` instead of the account that has the rule.
    DefaultAccount,
    /// The rule covers the resource but not this subresource.
    MissingSubresource,
    /// The rule covers the resource but not this name.
    NameNotCovered,
    /// The class names an in-tree plugin whose work has moved to a CSI driver that is not
    /// installed.
    InTreeNeedsDriver,
}

/// The part of a storage setup that is at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Blame {
    /// What was installed: manifests, values and images.
    Chart,
    /// The machine that the pod runs on.
    Node,
    /// The storage server, or the cloud.
    Backend,
    /// What was asked for: the claim, its class or its pod.
    Claim,
}

impl fmt::Display for Blame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Chart => "chart",
            Self::Node => "node",
            Self::Backend => "storage backend",
            Self::Claim => "claim",
        })
    }
}

/// A cloud provider.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Cloud {
    /// Amazon Web Services.
    Aws,
    /// Google Cloud.
    Gcp,
    /// Microsoft Azure.
    Azure,
}

impl Kind {
    /// Whether the API server or a cloud refused a request.
    pub fn is_refusal(self) -> bool {
        matches!(
            self,
            Self::RbacDenied
                | Self::RbacEscalation
                | Self::Unauthenticated
                | Self::CloudDenied
                | Self::AdmissionDenied
        )
    }

    /// Whether it is about a container that is down, and not about one claim.
    pub fn is_of_workload(self) -> bool {
        matches!(self, Self::CrashLoop | Self::ImagePull)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What to change to remove a cause.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fix {
    /// The change, in one line of prose.
    pub summary: String,
    /// Text to copy: a rule, a field or a policy statement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snippet: Option<String>,
}

/// A piece of evidence.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Excerpt {
    /// Where it was seen: the audit log, a container's log, an object's events, or a file and line.
    pub origin: String,
    /// When it happened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    /// What was seen.
    pub text: String,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn cluster_scope_and_an_unknown_scope_stay_apart() {
        for (namespace, written) in [
            (None, None),
            (Some(Scope::Cluster), Some(json!(null))),
            (Some(Scope::Namespace("a".into())), Some(json!("a"))),
        ] {
            let finding = Finding { namespace, ..Finding::default() };
            let value = serde_json::to_value(&finding).unwrap();
            assert_eq!(value.get("namespace"), written.as_ref());
            assert_eq!(serde_json::from_value::<Finding>(value).unwrap(), finding);
        }
    }
}
