//! The one place where blame is assigned. It is pure: results, findings and expectations go in, and
//! the verdict comes out.

use pvcheck_install::is_outage;
use pvcheck_model::error::Error;
use pvcheck_model::finding::{Finding, Kind};
use pvcheck_model::image::ImageRef;
use pvcheck_model::record::{CaseRecord, NO_FORBIDDEN, Status};
use pvcheck_model::stop::Stop;
use pvcheck_model::variant::ExpectedFailure;
use wildmatch::WildMatch;

/// How a case ended, with the circumstances that decide who is to blame.
#[derive(Clone, Debug, Default)]
pub struct CaseResult {
    /// What the case itself said.
    pub record: CaseRecord,
    /// What had failed in the cluster or in the evidence by then.
    pub cluster_fault: Option<Error>,
    /// The images that no container had started from, and why pvcheck could not supply each.
    pub image_failures: Vec<(ImageRef, Error)>,
    /// Whether `--fail-fast` had ended the scenarios.
    pub cut_short: bool,
}

impl From<CaseRecord> for CaseResult {
    fn from(record: CaseRecord) -> Self {
        Self { record, ..Self::default() }
    }
}

/// A cell's cases as they are reported, and all its findings.
pub struct Verdict {
    pub cases: Vec<CaseRecord>,
    pub findings: Vec<Finding>,
}

/// Judges a cell. A later result of a case, such as that of `install` after an upgrade, replaces
/// the earlier one.
pub fn judge(
    results: &[CaseResult],
    mut findings: Vec<Finding>,
    expected: &[ExpectedFailure],
) -> Verdict {
    let mut cases: Vec<CaseRecord> = Vec::new();
    for case in results.iter().map(|result| judge_case(result, expected)) {
        match cases.iter_mut().find(|earlier| earlier.name == case.name) {
            Some(earlier) => *earlier = case,
            None => cases.push(case),
        }
    }
    // A container with no probe counts as ready between its crashes, so a crash loop may show only
    // later.
    let all_is_well =
        !cases.iter().any(|case| matches!(case.status, Status::Failed | Status::Error));
    let crash_loop = findings.iter().find(|finding| all_is_well && finding.kind == Kind::CrashLoop);
    if let Some((install, finding)) = cases.first_mut().zip(crash_loop) {
        end_with(install, finding.clone().into());
    }
    for finding in cases.iter().flat_map(|case| &case.findings) {
        if !findings.iter().any(|known| is_same(known, finding)) {
            findings.push(finding.clone());
        }
    }
    Verdict { cases, findings }
}

/// Judges one case by itself, which is how it is shown while the cell still runs.
pub fn judge_case(result: &CaseResult, expected: &[ExpectedFailure]) -> CaseRecord {
    let mut case = result.record.clone();
    blame_missing_image(&mut case, &result.image_failures);
    // A refusal that was seen stands, whatever became of the cluster after it.
    let is_refusal = case.scenario == NO_FORBIDDEN && case.status == Status::Failed;
    match result.cluster_fault.clone() {
        Some(fault) if !is_refusal => {
            let findings = std::mem::take(&mut case.findings);
            end_with(&mut case, Stop { findings, ..fault.into() });
        }
        None if case.status == Status::Error && result.cut_short => {
            end_with(&mut case, Stop::skipped("another case had failed"));
            case.logs.clear();
        }
        _ => {}
    }
    apply_expectations(&mut case, expected);
    case
}

fn end_with(case: &mut CaseRecord, stop: Stop) {
    Stop {
        status: case.status,
        message: case.message,
        details: case.details,
        findings: case.findings,
    } = stop;
}

fn is_same(a: &Finding, b: &Finding) -> bool {
    let shares_evidence = a.evidence.first().is_some_and(|it| b.evidence.first() == Some(it));
    a.kind == b.kind && (a.message == b.message || shares_evidence)
}

/// An image that the environment could not provide is no verdict on the variant.
fn blame_missing_image(case: &mut CaseRecord, failures: &[(ImageRef, Error)]) {
    let is_failure = matches!(case.status, Status::Failed | Status::Error);
    let Some(finding) =
        case.findings.first_mut().filter(|it| is_failure && it.kind == Kind::ImagePull)
    else {
        return;
    };
    let named = failures.iter().find(|(image, _)| {
        finding.message.contains(image.repository.trim_start_matches("library/"))
    });
    if let Some((_, failure)) = named.or(failures.first()) {
        let stop = Stop::from(failure.clone());
        finding.message.clone_from(&stop.message);
        case.details = format!("{}\n{}", stop.details, case.details).trim().to_owned();
        (case.status, case.message) = (stop.status, stop.message);
    } else if is_outage(&finding.message) || finding.evidence.iter().any(|it| is_outage(&it.text)) {
        case.status = Status::Error;
    }
}

/// An expected failure does not fail the run, and does once it passes.
fn apply_expectations(case: &mut CaseRecord, expected: &[ExpectedFailure]) {
    let names = |it: &&ExpectedFailure| {
        [&case.name, &case.scenario].iter().any(|name| WildMatch::new(&it.scenario).matches(name))
    };
    let Some(ExpectedFailure { reason, .. }) = expected.iter().find(names) else { return };
    match case.status {
        Status::Failed => case.expected_failure = Some(reason.clone()),
        Status::Passed => {
            case.status = Status::Failed;
            case.message = format!(
                "passed, but is expected to fail ({reason}); take it out of expectedFailures"
            );
        }
        _ => {}
    }
}

/// Whether another attempt could tell anything new. A refusal that came once is real, and is never
/// retried away.
pub fn is_worth_retrying(case: &CaseRecord) -> bool {
    let is_refusal = |finding: &Finding| finding.kind.is_refusal() && finding.allowed.is_none();
    (case.fails_run() || case.status == Status::Error) && !case.findings.iter().any(is_refusal)
}

#[cfg(test)]
mod tests {
    use pvcheck_model::record::INSTALL;

    use super::*;

    fn case(status: Status) -> CaseRecord {
        CaseRecord {
            name: "clone [fast]".into(),
            scenario: "clone".into(),
            status,
            ..CaseRecord::default()
        }
    }

    #[test]
    fn an_expected_failure_fails_the_run_only_by_passing() {
        let expected =
            [ExpectedFailure { scenario: "clo*".into(), reason: "known".into(), finding: None }];
        for (status, fails_run) in
            [(Status::Failed, false), (Status::Passed, true), (Status::Skipped, false)]
        {
            let mut case = case(status);
            apply_expectations(&mut case, &expected);
            assert_eq!(case.fails_run(), fails_run, "{status:?}");
        }
    }

    #[test]
    fn blame_follows_the_circumstances() {
        use Status::{Error as Broken, Failed, Passed, Skipped};
        let finding =
            |kind| Finding { kind, message: "image busybox".into(), ..Finding::default() };
        let result = |scenario, status, kind: Option<Kind>| {
            let findings = Vec::from_iter(kind.map(finding));
            CaseResult::from(CaseRecord {
                status,
                findings,
                ..CaseRecord::new(scenario, Ok(String::new()))
            })
        };
        let lost = |result| CaseResult {
            cluster_fault: Some(Error::Environment("etcd died".into())),
            ..result
        };
        let cut = |result| CaseResult { cut_short: true, ..result };
        let unsupplied = |error, result| CaseResult {
            image_failures: vec![("busybox".parse().unwrap(), error)],
            ..result
        };
        let (installed, no_pull) =
            (|| result(INSTALL, Passed, None), || result(INSTALL, Failed, Some(Kind::ImagePull)));
        let table = [
            (
                "a plain failure",
                vec![installed(), result("clone", Failed, None)],
                None,
                vec![Passed, Failed],
            ),
            ("a dead cluster", vec![lost(result("clone", Failed, None))], None, vec![Broken]),
            (
                "a refusal before it died",
                vec![lost(result(NO_FORBIDDEN, Failed, None))],
                None,
                vec![Failed],
            ),
            ("--fail-fast", vec![cut(result("clone", Broken, None))], None, vec![Skipped]),
            (
                "a registry outage",
                vec![unsupplied(Error::Environment("down".into()), no_pull())],
                None,
                vec![Broken],
            ),
            (
                "a wrong tag",
                vec![unsupplied(Error::Variant("no tag".into()), no_pull())],
                None,
                vec![Failed],
            ),
            (
                "a failed upgrade",
                vec![installed(), result(INSTALL, Failed, None)],
                None,
                vec![Failed],
            ),
            (
                "a late crash loop",
                vec![installed(), result("clone", Passed, None)],
                Some(Kind::CrashLoop),
                vec![Failed, Passed],
            ),
        ];
        for (name, results, seen, statuses) in table {
            let verdict = judge(&results, Vec::from_iter(seen.map(finding)), &[]);
            assert_eq!(
                Vec::from_iter(verdict.cases.iter().map(|it| it.status)),
                statuses,
                "{name}"
            );
        }
    }

    #[test]
    fn a_denial_is_never_retried() {
        let mut failed = case(Status::Failed);
        assert!(is_worth_retrying(&failed));
        failed.findings.push(Finding { kind: Kind::RbacDenied, ..Finding::default() });
        assert!(!is_worth_retrying(&failed));
        assert!(!is_worth_retrying(&case(Status::Misconfigured)));
    }
}
