//! Which audit records are refusals, and the config that allows one.

use pvcheck_model::evidence::{AuditRecord, Decision};
use pvcheck_model::finding::{Excerpt, Finding, Kind};
use pvcheck_model::object::Account;
use pvcheck_model::variant::AllowedDenial;
use wildmatch::WildMatch;

use crate::finding_set::one_line;
use crate::rbac::{Rbac, request_of, set_request};
use crate::text;

/// The refusal that a record shows: a 401, a missing rule, or an admission denial. A 404, a 409,
/// an invalid object and a terminating namespace are none.
pub fn of_record(record: &AuditRecord) -> Option<Finding> {
    let said = record.message.as_deref().unwrap_or_default();
    let permission = &record.request.permission;
    let mut finding = match (record.code, record.decision) {
        (401, _) => Finding {
            kind: Kind::Unauthenticated,
            message: format!("the API server did not accept the credentials sent to {permission}"),
            ..Finding::default()
        },
        (403, Some(Decision::Forbid)) => Finding { kind: Kind::RbacDenied, ..Finding::default() },
        (403, _) if said.contains("because it is being terminated") => return None,
        (400 | 403 | 422, _) => after_authorization(record, said)?,
        // A webhook chooses its own status code.
        (405..=408 | 410.., _) if said.contains("denied the request") => {
            after_authorization(record, said)?
        }
        _ => return None,
    };
    set_request(&mut finding, &record.request);
    Rbac::default().explain(&mut finding);
    let text = match said {
        "" => format!("{} for `{permission}`", record.code),
        said => one_line(&format!("{}: {said}", record.code)),
    };
    finding.evidence = vec![Excerpt { origin: "audit log".to_owned(), time: record.time, text }];
    Some(finding)
}

fn after_authorization(record: &AuditRecord, said: &str) -> Option<Finding> {
    let named = text::findings_in(said).into_iter().find(|finding| match finding.kind {
        Kind::AdmissionDenied | Kind::QuotaExceeded | Kind::RbacEscalation => true,
        Kind::RbacDenied => record.decision.is_none(),
        Kind::Other => false,
        _ => record.code == 403 && finding.family.is_none(),
    });
    named.or_else(|| {
        let reason = if said.is_empty() { "the audit log gives no reason" } else { said };
        (record.code == 403).then(|| Finding {
            kind: Kind::AdmissionDenied,
            message: one_line(&format!(
                "admission refused `{}`: {reason}",
                record.request.permission
            )),
            ..Finding::default()
        })
    })
}

fn cloud_action(finding: &Finding) -> Option<&str> {
    finding.action.as_deref().filter(|_| finding.kind == Kind::CloudDenied)
}

/// The reason that config gives for allowing this denial.
pub(crate) fn allowance(allow: &[AllowedDenial], finding: &Finding) -> Option<String> {
    let fits = |pattern: Option<&String>, text: &str| {
        pattern.is_none_or(|pattern| WildMatch::new(pattern).matches(text))
    };
    if let Some(action) = cloud_action(finding) {
        let entry = allow.iter().find(|entry| {
            entry
                .action
                .as_ref()
                .is_some_and(|it| WildMatch::new_case_insensitive(it).matches(action))
                && fits(entry.resource.as_ref(), finding.name.as_deref().unwrap_or_default())
        });
        return entry.map(|entry| entry.reason.clone());
    }
    let request = request_of(finding).filter(|_| finding.kind == Kind::RbacDenied)?;
    let account = Account::from_user(&request.user).map(|account| account.name).unwrap_or_default();
    let permission = &request.permission;
    let entry = allow.iter().find(|entry| {
        entry.action.is_none()
            && fits(entry.verb.as_ref(), &permission.verb)
            && fits(entry.group.as_ref(), &permission.group)
            && fits(entry.resource.as_ref(), &permission.rule_resource())
            && fits(entry.account.as_ref(), &account)
    });
    entry.map(|entry| entry.reason.clone())
}

/// The line of a variant's config that would allow this denial, and no other.
pub fn allow_line(finding: &Finding) -> Option<String> {
    if let Some(action) = cloud_action(finding) {
        return Some(format!("allow: [{{action: {action:?}, reason: \"why it is harmless\"}}]"));
    }
    let request = request_of(finding).filter(|_| finding.kind == Kind::RbacDenied)?;
    let permission = &request.permission;
    let account = Account::from_user(&request.user)
        .map(|account| format!("account: {:?}, ", account.name))
        .unwrap_or_default();
    Some(format!(
        "allow: [{{{account}verb: {:?}, group: {:?}, resource: {:?}, reason: \"why it is \
         harmless\"}}]",
        permission.verb,
        permission.group,
        permission.rule_resource()
    ))
}
