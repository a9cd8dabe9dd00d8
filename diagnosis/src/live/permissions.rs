//! What each of the variant's accounts was granted, and what it used.

use std::collections::BTreeSet;

use pvcheck_model::evidence::Permission;
use pvcheck_model::finding::Kind;
use pvcheck_model::rbac::Rule;
use pvcheck_model::record::AccountPermissions;

use super::Diagnosis;

/// Whether `used` shows a need for `granted`, which may hold wildcards.
fn needs(used: &Permission, granted: &Permission) -> bool {
    let rule = Rule::granting(granted);
    // A new client starts with a watch alone, but lists first on an older API server.
    let listing = Permission { verb: "list".to_owned(), ..used.clone() };
    rule.covers(used) || used.verb == "watch" && rule.covers(&listing)
}

impl Diagnosis {
    /// The permissions of each account that has or asked for any. With no audit log, nothing is
    /// known to be used, and so nothing is called unused.
    pub fn permissions(&self) -> Vec<AccountPermissions> {
        let of_user = |user: &String| {
            let granted = self.rbac.granted(user);
            let mut used = self.callers.used(user);
            // Everyone may read `/version` and the discovery paths.
            used.retain(|used| {
                !used.is_path() || granted.iter().any(|granted| needs(used, granted))
            });
            let denied: BTreeSet<_> = (self.refusals.of(user))
                .filter(|refusal| refusal.finding.kind == Kind::RbacDenied)
                .flat_map(|refusal| &refusal.attempts)
                .filter(|attempt| attempt.counts(&self.rbac))
                .map(|attempt| attempt.request.permission.clone())
                .collect();
            let is_unused = |granted: &&Permission| {
                self.has_audit_log && !used.iter().any(|used| needs(used, granted))
            };
            AccountPermissions {
                user: user.clone(),
                unused: granted.iter().filter(is_unused).cloned().collect(),
                granted: granted.into_iter().collect(),
                used: used.into_iter().collect(),
                denied: denied.into_iter().collect(),
            }
        };
        let has_any = |of: &AccountPermissions| {
            !(of.granted.is_empty() && of.used.is_empty() && of.denied.is_empty())
        };
        self.owned.iter().map(of_user).filter(has_any).collect()
    }

    /// The variant's accounts that hold `*` on `*`, of which `no-forbidden` proves nothing.
    pub fn unlimited_accounts(&self) -> Vec<String> {
        self.owned.iter().filter(|user| self.rbac.is_unlimited(user)).cloned().collect()
    }
}
