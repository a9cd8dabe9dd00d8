//! Which objects and accounts are the variant's: what it installed, and what its accounts then
//! created.

use std::collections::{BTreeSet, HashMap, HashSet};

use pvcheck_model::evidence::AuditRecord;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::k8s::{AnyObject, Inventory};
use pvcheck_model::object::{Account, ObjectRef};

/// The kinds of which it matters who made an object, by their names in the audit log.
const OWNABLE: [(&str, &str); 9] = [
    ("pods", "Pod"),
    ("deployments", "Deployment"),
    ("replicasets", "ReplicaSet"),
    ("daemonsets", "DaemonSet"),
    ("statefulsets", "StatefulSet"),
    ("jobs", "Job"),
    ("storageclasses", "StorageClass"),
    ("csidrivers", "CSIDriver"),
    ("volumesnapshotclasses", "VolumeSnapshotClass"),
];

#[derive(Default)]
pub struct Ownership {
    objects: HashSet<ObjectRef>,
    accounts: BTreeSet<String>,
    /// Kinds and namespaces in which an account created something whose name the server generated.
    generated: HashSet<(String, Option<String>)>,
    /// Objects that are not the variant's so far. Evidence that they are may still be on its way.
    strangers: BTreeSet<ObjectRef>,
    /// The strangers that name each owner, so that a change never looks at all of them.
    dependents: HashMap<ObjectRef, Vec<ObjectRef>>,
    /// The strangers that the next sweep has reason to look at.
    candidates: Vec<ObjectRef>,
}

impl Ownership {
    pub fn owns(&self, reference: &ObjectRef) -> bool {
        self.objects.contains(reference)
    }

    pub fn accounts(&self) -> &BTreeSet<String> {
        &self.accounts
    }

    /// Makes an object the variant's, with the account that it is or runs as.
    pub fn adopt(&mut self, at: ObjectRef, account: Option<Account>) {
        self.accounts.extend(account.map(|account| account.to_string()));
        self.candidates
            .extend(self.dependents.remove(&at).into_iter().flatten().chain([at.clone()]));
        self.objects.insert(at);
    }

    /// Notes what one of the variant's accounts created, and says whether that is news.
    pub fn record(&mut self, record: &AuditRecord) -> bool {
        let request = &record.request;
        // Server-side apply creates with a patch.
        let created = record.code == 201
            && request.permission.subresource.is_none()
            && self.accounts.contains(&request.user);
        let Some((_, kind)) =
            OWNABLE.iter().find(|(plural, _)| created && *plural == request.permission.resource)
        else {
            return false;
        };
        let namespace = request.namespace.clone();
        if let Some(name) = &request.name {
            self.adopt(ObjectRef::new(kind, namespace.as_deref(), name), None);
            return true;
        }
        let alike =
            self.strangers.iter().filter(|it| it.kind == *kind && it.namespace == namespace);
        self.candidates.extend(alike.cloned());
        self.generated.insert(((*kind).to_owned(), namespace))
    }

    /// Notes a live object, to be judged by the next [`Self::sweep`].
    pub fn consider(&mut self, object: &AnyObject) {
        for owner in object.owner_candidates().filter(|owner| !self.objects.contains(owner)) {
            self.dependents.entry(owner).or_default().push(object.reference());
        }
        self.strangers.insert(object.reference());
        self.candidates.push(object.reference());
    }

    /// Adopts the live objects that have turned out to be the variant's, and returns them.
    pub fn sweep(&mut self, live: &Inventory) -> Vec<AnyObject> {
        let mut adopted = Vec::new();
        while let Some(at) = self.candidates.pop() {
            if let Some(object) = live.any(&at).filter(|it| self.has_claim_to(it))
                && self.strangers.remove(&at)
            {
                self.adopt(at, object.account());
                adopted.push(object.clone());
            }
        }
        adopted
    }

    fn has_claim_to(&self, object: &AnyObject) -> bool {
        let at = object.reference();
        let is_generated_root = object.meta().generate_name.is_some() && object.owners().is_empty();
        self.owns(&at)
            || object.owner_candidates().any(|owner| self.owns(&owner))
            || (is_generated_root && self.generated.contains(&(at.kind, at.namespace)))
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ServiceAccount;
    use pvcheck_model::evidence::Request;
    use pvcheck_model::object::Object;
    use pvcheck_model::yaml::parse_objects;

    use super::*;

    const LIVE: &str = "
{apiVersion: v1, kind: Pod, metadata: {name: side-1, namespace: ns, ownerReferences: [{kind: \
    DaemonSet, name: side}]}, spec: {serviceAccountName: late}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: side, namespace: ns}}
---
{apiVersion: v1, kind: Pod, metadata: {name: neighbour, namespace: ns}, spec: \
    {serviceAccountName: other}}";

    fn creation(account: &str, permission: &str, name: &str) -> AuditRecord {
        let user = format!("system:serviceaccount:ns:{account}");
        let request = Request {
            user,
            permission: permission.parse().unwrap(),
            namespace: Some("ns".into()),
            name: Some(name.into()),
        };
        AuditRecord { request, code: 201, ..AuditRecord::default() }
    }

    #[test]
    fn what_an_account_creates_is_adopted_with_its_pods_and_their_accounts() {
        let (mut ownership, mut family) = (Ownership::default(), Inventory::default());
        ownership.adopt(ServiceAccount::at("ns", "operator"), Some(Account::new("ns", "operator")));
        for object in
            parse_objects(&format!("---{LIVE}"), "f").unwrap().iter().filter_map(Object::typed)
        {
            ownership.consider(&object);
            family.insert(object);
        }
        assert!(!ownership.record(&creation("other", "create pods", "neighbour")));
        assert!(ownership.sweep(&family).is_empty());

        assert!(ownership.record(&creation("operator", "create daemonsets.apps", "side")));
        let adopted: Vec<_> =
            ownership.sweep(&family).iter().map(|it| it.reference().to_string()).collect();
        assert_eq!(adopted, ["DaemonSet ns/side", "Pod ns/side-1"]);
        assert_eq!(
            Vec::from_iter(ownership.accounts()),
            ["system:serviceaccount:ns:late", "system:serviceaccount:ns:operator"]
        );
    }
}
