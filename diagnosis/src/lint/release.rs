//! A release's objects, read once into what the checks ask about.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use k8s_openapi::api::storage::v1::{CSIDriver, StorageClass};
use pvcheck_model::evidence::Request;
use pvcheck_model::finding::Cause;
use pvcheck_model::input::Source;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::{Account, Object, ObjectRef};
use pvcheck_model::variant::Capability;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Input;
use super::instance::Instance;
use crate::programs::Program;
use crate::programs::layout::{PodLayout, SidecarKind, lasting_containers};
use crate::rbac::{self, Rbac, account_of, identity};

/// The kinds that the checks look up by namespace, besides the workloads.
const NAMESPACED: [&str; 5] = ["Role", "RoleBinding", "ServiceAccount", "Secret", "Lease"];

/// The objects, with `namespace` for those that need one and name none.
pub fn in_namespace(objects: &[Object], namespace: &str) -> Vec<Object> {
    let mut objects = objects.to_vec();
    for object in objects.iter_mut().filter(|object| object.namespace().is_none()) {
        if object.is_workload() || NAMESPACED.contains(&object.kind()) {
            object.value["metadata"]["namespace"] = namespace.into();
        }
    }
    objects
}

/// An object that runs pods.
pub(super) struct Workload<'a> {
    pub object: &'a Object,
    pub id: ObjectRef,
    pub spec: PodSpec,
    pub account: Account,
    /// Whether it is the variant's, and not a prerequisite's.
    pub is_own: bool,
}

impl Workload<'_> {
    pub fn replicas(&self) -> u64 {
        self.object.value["spec"]["replicas"].as_u64().unwrap_or(1)
    }
}

pub(super) fn workloads<'a>(input: &Input<'a>) -> Vec<Workload<'a>> {
    let own = input.objects.iter().map(|object| (object, true));
    let all = own.chain(input.prerequisites.iter().map(|object| (object, false)));
    let read = all.filter_map(|(object, is_own)| {
        let (spec, account) = (object.pod_spec()?, account_of(object)?);
        Some(Workload { object, id: identity(object), spec, account, is_own })
    });
    read.filter(|workload| workload.replicas() > 0).collect()
}

/// A workload's pod, and how it is laid out.
pub(super) struct Pod<'a> {
    pub workload: &'a Workload<'a>,
    pub layout: PodLayout<'a>,
}

impl<'a> Pod<'a> {
    /// The containers that are no known sidecar.
    pub fn others(&self) -> impl Iterator<Item = &'a Container> + use<'a> {
        lasting_containers(self.layout.pod).filter(|it| SidecarKind::of(it).is_none())
    }
}

pub(super) struct Release<'a> {
    pub input: Input<'a>,
    pub rbac: Rbac,
    pub pods: Vec<Pod<'a>>,
    /// The known programs in those pods.
    pub instances: Vec<Instance<'a>>,
    /// The variant's own classes.
    pub classes: Vec<(&'a Object, StorageClass)>,
    pub drivers: Vec<(&'a Object, CSIDriver)>,
}

impl<'a> Release<'a> {
    pub fn new(input: Input<'a>, workloads: &'a [Workload<'a>]) -> Self {
        let pod = |workload: &'a Workload| Pod { workload, layout: PodLayout::of(&workload.spec) };
        let pods: Vec<_> = workloads.iter().map(pod).collect();
        let mut rbac = Rbac::new(input.prerequisites);
        input.objects.iter().for_each(|object| rbac.install(object));
        cluster_admin().typed().iter().for_each(|role| rbac.observe(role));
        let all = input.objects.iter().chain(input.prerequisites);
        Self {
            instances: pods.iter().flat_map(Instance::all_in).collect(),
            classes: of_kind(input.objects, StorageClass::KIND),
            drivers: of_kind(all, CSIDriver::KIND),
            input,
            rbac,
            pods,
        }
    }

    /// The variant's objects, and then the prerequisites'.
    pub fn objects(&self) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.input.objects.iter().chain(self.input.prerequisites)
    }

    pub fn find(&self, id: &ObjectRef) -> Option<&'a Object> {
        self.objects().find(|object| object.kind() == id.kind && identity(object) == *id)
    }

    /// The variant's pods on Linux nodes. Those for Windows have paths of another kind.
    pub fn linux_pods(&self) -> impl Iterator<Item = &Pod<'a>> {
        self.pods.iter().filter(|pod| pod.workload.is_own && !pod.layout.is_for_windows())
    }

    pub fn running(&self, program: Program) -> impl Iterator<Item = &Instance<'a>> {
        self.instances.iter().filter(move |instance| instance.program == program)
    }

    pub fn runs(&self, program: Program) -> bool {
        self.running(program).next().is_some()
    }

    /// What config says of a capability.
    pub fn declares(&self, capability: Capability) -> Option<bool> {
        self.input.capabilities.get(&capability).copied()
    }

    /// Whether the account holds `permission` in its own namespace.
    pub fn allows(&self, account: &Account, permission: &str) -> bool {
        let (user, namespace) = (account.to_string(), Some(account.namespace.clone()));
        let allows =
            |permission| self.rbac.allows(&Request { user, permission, namespace, name: None });
        permission.parse().is_ok_and(allows)
    }

    /// Whether the request is refused. Where its object's name is not known, a rule that lists some
    /// names may well list that one.
    pub fn refuses(&self, request: &Request) -> bool {
        let may_be_listed = || {
            request.name.is_none()
                && request.namespace.is_some()
                && ["get", "update"].contains(&&*request.permission.verb)
                && self.rbac.root_cause(request).is_some_and(|it| it.cause == Cause::NameNotCovered)
        };
        !self.rbac.allows(request) && !may_be_listed()
    }

    /// Whether a pod that runs no known program may do the work that takes `permission`.
    pub fn unknown_pod_may(&self, permission: &str) -> bool {
        let is_known =
            |pod: &Pod| self.instances.iter().any(|it| it.workload.id == pod.workload.id);
        let mut unknown = self.pods.iter().filter(|pod| !is_known(pod));
        unknown.any(|pod| self.allows(&pod.workload.account, permission))
    }

    /// Whether the objects are all that will run. An operator makes more at run time.
    pub fn is_complete(&self) -> bool {
        let makes_workloads = ["create deployments.apps", "create daemonsets.apps"];
        self.input.is_cluster_empty && !makes_workloads.iter().any(|it| self.unknown_pod_may(it))
    }
}

fn of_kind<'a, K: DeserializeOwned>(
    objects: impl IntoIterator<Item = &'a Object>,
    kind: &str,
) -> Vec<(&'a Object, K)> {
    let is_meant = |object: &&Object| object.kind() == kind && object.group() == CSIDriver::GROUP;
    objects.into_iter().filter(is_meant).filter_map(|it| Some((it, it.parse()?))).collect()
}

/// The one role that every cluster ships with the same rules.
fn cluster_admin() -> Object {
    let value = json!({
        "apiVersion": format!("{}/v1", rbac::GROUP),
        "kind": "ClusterRole",
        "metadata": {"name": "cluster-admin"},
        "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}],
    });
    Object { value, source: Source::default() }
}
