//! Failures gathered by their cause.

use pvcheck_model::finding::Finding;

use super::{Case, Outcome, grouped};
use crate::wording;

/// One cause, with every case that it hit.
pub(crate) struct Problem<'a> {
    /// The gravest outcome of its cases.
    pub outcome: Outcome,
    pub cause: String,
    pub finding: Option<&'a Finding>,
    pub cases: Vec<Case<'a>>,
}

impl Problem<'_> {
    /// The cases that it hit, as one entry for each cell.
    pub fn hits(&self) -> Vec<String> {
        let entry = |cases: &[Case]| {
            format!(
                "{}: {}",
                cases[0].cell,
                wording::some_of(cases.iter().map(|case| case.name), 8)
            )
        };
        self.cases.chunk_by(|a, b| a.cell == b.cell).map(entry).collect()
    }

    /// The names of the cases that it hit.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.cases.iter().map(|case| case.name)
    }

    /// Whether it is the first cause of `case`, whose details are shown with that one alone.
    pub fn leads(&self, case: &Case) -> bool {
        case.causes().next().is_none_or(|first| first.message == self.cause)
    }

    /// The reason from config, where it is an expected failure.
    pub fn expectation(&self) -> Option<&str> {
        let case = self.cases.first().filter(|_| self.outcome == Outcome::ExpectedFailure)?;
        self.finding.and(case.record.expected_failure.as_deref())
    }
}

/// The causes behind `cases`, the gravest first. A cause that hit several cases is listed once.
pub(crate) fn problems<'a: 'b, 'b>(
    cases: impl IntoIterator<Item = &'b Case<'a>>,
) -> Vec<Problem<'a>> {
    let mut hits = Vec::new();
    for &case in cases.into_iter().filter(|case| case.outcome < Outcome::Passed) {
        let before = hits.len();
        // Two variants can fail in the same words and need their fixes in different files.
        hits.extend(case.causes().map(|finding| {
            (
                (case.outcome, finding.message.clone(), finding.source.as_ref()),
                (Some(finding), case),
            )
        }));
        if hits.len() == before {
            hits.push(((case.outcome, case.message(), None), (None, case)));
        }
    }
    let mut problems: Vec<_> = (grouped(hits).into_iter())
        .map(|((outcome, cause, _), hits)| Problem {
            outcome,
            cause,
            finding: hits.iter().find_map(|(finding, _)| *finding),
            cases: hits.into_iter().map(|(_, case)| case).collect(),
        })
        .collect();
    problems.sort_by_key(|problem| problem.outcome);
    problems
}
