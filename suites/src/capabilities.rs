//! What a cell's cases showed of each capability.

use std::collections::HashSet;

use pvcheck_model::capability::{Capability, CapabilityRecord, Support};
use pvcheck_model::record::{CaseRecord, Status};

use crate::need::missing_evidence;
use crate::scenarios::{LIFECYCLE, SCENARIOS};
use crate::subject::Subject;

/// A record for each capability whose scenario is among `cases`. `refused` names the cases that
/// were skipped because the driver said no.
pub(crate) fn summarise(
    subject: &Subject,
    cases: &[&CaseRecord],
    refused: &HashSet<String>,
) -> Vec<CapabilityRecord> {
    // What a stand-in can do is no guide to the driver that it stands in for.
    if subject.has_stand_in {
        return Vec::new();
    }
    let of = |scenario| Vec::from_iter(cases.iter().copied().filter(|it| it.scenario == scenario));
    let lifecycle = of(LIFECYCLE);
    // Where no plain claim works, the failure or refusal of a special one says nothing.
    let is_sound = lifecycle.is_empty() || lifecycle.iter().any(|it| it.status == Status::Passed);
    let record = |capability: Capability, cases: Vec<&CaseRecord>| {
        let is_absent = |case: &CaseRecord| {
            let lacks = |class| missing_evidence(capability, subject, class).is_some();
            is_sound && refused.contains(&case.name) || subject.classes.iter().all(lacks)
        };
        // Only what works for every provisioner can be demanded.
        let case = cases.into_iter().max_by_key(|case| match case.status {
            Status::Passed => 0,
            Status::Failed => 2,
            _ => 1,
        })?;
        let support = match case.status {
            _ if subject.denies(capability) => Support::Absent,
            Status::Passed => Support::Works,
            Status::Failed if is_sound => Support::Broken,
            Status::Skipped if is_absent(case) => Support::Absent,
            _ => Support::Unknown,
        };
        let declared = subject.declared.contains_key(&capability);
        Some(CapabilityRecord { capability, support, declared, reason: case.message.clone() })
    };
    let mut records: Vec<_> =
        SCENARIOS.iter().filter_map(|it| record(it.shows?, of(it.name))).collect();
    records.sort_by_key(|record| record.capability);
    records
}
