//! Growing a claim.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use pvcheck_kube::{ApiError, Goal, Progress, Waiter};
use pvcheck_model::ensure;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::{Result, Stop};
use pvcheck_model::units::Size;
use pvcheck_model::variant::Capability;
use pvcheck_model::wait::Stage;
use serde_json::json;

use super::probe::Report;
use super::{CaseContext, Claim};

/// A claim's capacity before it was asked to grow, and what it was asked to grow to.
#[derive(Clone, Copy)]
pub(crate) struct Growth {
    pub from: Size,
    pub to: Size,
}

impl Growth {
    /// Doubles what the volume has, not what was asked for, since a driver may have rounded up.
    pub fn of(volume: &PersistentVolume) -> Self {
        let from = volume.capacity();
        Self { from, to: Size(from.0.saturating_mul(2)) }
    }

    /// Checks that the file system grew too, where it is the volume's own. A folder on a shared
    /// disk shows that disk's size before and after.
    pub fn check_room(self, case: &CaseContext, before: &Report, after: &Report) -> Result<()> {
        let bytes = |report: &Report| report.get("room").parse::<u64>().unwrap_or(0) * 1024;
        let (before, after) = (bytes(before), bytes(after));
        if (self.from.0 / 5 * 4..=self.from.0).contains(&before) {
            ensure!(after > before, "the volume grew to {}, but its file system did not", self.to);
        } else {
            case.skip_check("the file system's growth: its size is not the volume's own");
        }
        Ok(())
    }
}

impl CaseContext {
    pub async fn ask_to_grow(&self, claim: &Claim, growth: Growth) -> Result<(), ApiError> {
        self.step(&format!("asking claim {} to grow to {}", claim.at.name, growth.to));
        let patch = json!({"spec": {"resources": {"requests": {"storage": growth.to}}}});
        self.client().patch::<PersistentVolumeClaim>(&claim.at, patch).await
    }

    /// Asks a claim to grow, and waits until the controller's part is done.
    pub async fn grow(&self, claim: &Claim, volume: &PersistentVolume) -> Result<Growth> {
        let growth = Growth::of(volume);
        self.ask_to_grow(claim, growth).await?;
        let goal = Goal::new(Stage::Expand, &claim.at, &format!("to grow to {}", growth.to))
            .with(&volume.reference());
        let is_trial = self.subject.made_up.class && !self.subject.demands(Capability::Expansion);
        let condition = |now: &PersistentVolumeClaim| match self.waiter().last_warning(&claim.at) {
            _ if now.has_condition("FileSystemResizePending") => Progress::Done,
            Some(warning) if warning.contains("code = OutOfRange") => {
                Progress::Failed(Stop::misconfigured(format!(
                    "the driver cannot grow a volume to {}; give a smaller --size ({warning})",
                    growth.to
                )))
            }
            Some(warning) if is_trial && warning.contains("code = Unimplemented") => {
                Progress::Failed(Stop::skipped(format!("the driver grows no volume ({warning})")))
            }
            _ => has_capacity(now, growth.to),
        };
        self.resize_waiter().object(goal, &condition).await?;
        Ok(growth)
    }

    /// Waits until the node's part is done too, and the claim shows its new capacity.
    pub async fn grown(&self, claim: &Claim, growth: Growth) -> Result<()> {
        let goal = Goal::new(Stage::Expand, &claim.at, &format!("to show {}", growth.to));
        let condition = |now: &PersistentVolumeClaim| has_capacity(now, growth.to);
        self.resize_waiter().object(goal, &condition).await.map(drop)
    }

    fn resize_waiter(&self) -> Waiter {
        self.waiter().with_timeout(self.suite.options.resize_timeout.max(self.waiter().timeout))
    }
}

fn has_capacity(claim: &PersistentVolumeClaim, wanted: Size) -> Progress {
    match claim.capacity() {
        capacity if capacity >= wanted => Progress::Done,
        capacity => Progress::Pending(format!("its capacity is {capacity}")),
    }
}
