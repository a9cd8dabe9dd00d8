//! What runs in place of a variant's own containers: other sidecars, a swapped driver, and
//! stand-ins for images that cannot be had.

use std::collections::BTreeSet;

use pvcheck_install::Rendered;
use pvcheck_model::error::Result;
use pvcheck_model::record::CaseRecord;
use pvcheck_model::stop::Stop;

use crate::config::Sidecars;
use crate::sidecars::{self, Changes, FLAGS_CASE, stand_ins};
use crate::swap::Swap;

/// The substitutes of one release. They are kept, since a release may be rendered twice.
#[derive(Clone, Default)]
pub struct Substitutes {
    sidecars: Sidecars,
    swap: Option<Swap>,
    unavailable: BTreeSet<String>,
    /// What they changed.
    pub changes: Changes,
}

impl Substitutes {
    /// Makes the substitutions in `rendered`. `is_unavailable` is asked about each image that has a
    /// stand-in.
    pub fn make(
        rendered: &mut Rendered,
        sidecars: Sidecars,
        swap: Option<Swap>,
        is_unavailable: impl Fn(&String) -> bool,
    ) -> Result<Self> {
        let Rendered { objects, namespace, .. } = rendered;
        let mut changes = sidecars::set_versions(objects, &sidecars)?;
        if let Some(swap) = &swap {
            changes.notes.splice(..0, swap.apply(objects, namespace)?);
        }
        let unavailable =
            stand_ins::candidates(objects).into_iter().filter(is_unavailable).collect();
        changes.notes.extend(stand_ins::replace(objects, &unavailable));
        Ok(Self { sidecars, swap, unavailable, changes })
    }

    /// Makes the same substitutions in another rendering of the release.
    pub fn repeat(&self, rendered: &mut Rendered) -> Result<()> {
        let (sidecars, swap) = (self.sidecars.clone(), self.swap.clone());
        Self::make(rendered, sidecars, swap, |image| self.unavailable.contains(image)).map(drop)
    }

    /// A failed case, where the chosen sidecars would not have started with the flags as written.
    pub fn flags_case(&self) -> Option<CaseRecord> {
        let findings = self.changes.findings.clone();
        let stop = Stop::failed(&findings.first()?.message);
        Some(CaseRecord::new(FLAGS_CASE, Err(Stop { findings, ..stop })))
    }
}
