//! An administrator whose requests can be counted. The audit log leaves out those of certificates.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::kept::Kept;

pub struct Account {
    pub kubeconfig: String,
    user: String,
    audit_log: String,
}

impl Account {
    pub fn create(cluster: &Kept, name: &str) -> Self {
        let kubeconfig = cluster.kubeconfig_of(name, "cluster-admin");
        let user = format!("system:serviceaccount:default:{name}");
        Self { kubeconfig, user, audit_log: cluster.file("audit.jsonl") }
    }

    /// The arguments of a run on this account's cluster, with all its evidence.
    pub fn run_args(&self) -> [&str; 7] {
        let (kubeconfig, audit_log) = (&self.kubeconfig, &self.audit_log);
        ["run", "--cluster", "existing", "--kubeconfig", kubeconfig, "--audit-log", audit_log]
    }

    /// How many requests it has made. A watch counts once.
    pub fn requests(&self) -> f64 {
        let log = fs::read_to_string(&self.audit_log).unwrap();
        let records = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let own = records.filter(|record| record["user"]["username"] == *self.user);
        BTreeSet::from_iter(own.map(|record| record["auditID"].to_string())).len() as f64
    }
}
