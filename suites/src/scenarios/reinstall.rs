//! Volumes that outlive an uninstall of their provisioner.

use pvcheck_model::stop::Result;

use super::{Body, Classes, Continuation, Scenario, Schedule, When};
use crate::context::{CaseContext, Workload};
use crate::need::{MOUNT, Need};

pub(super) const SCENARIO: Scenario = Scenario {
    name: "reinstall",
    proves: "A pod keeps writing and reading while the variant is uninstalled and installed \
        again; nothing is stuck, old data is read, and new claims bind",
    needs: &[Need::OwnInstall, MOUNT],
    classes: Classes::One,
    schedule: Schedule::AroundReinstall,
    when: When::Named,
    body: Body::Split(|case| Box::pin(before(case))),
    ..Scenario::DEFAULT
};

async fn before(case: &CaseContext) -> Result<Continuation> {
    let old = case.create(case.claim("old")).await?;
    let workload = case.start_workload(&old).await?;
    case.step("uninstalling, and installing again");
    Ok(Box::new(move |case| Box::pin(after(case, workload))))
}

async fn after(case: &CaseContext, workload: Workload) -> Result<String> {
    case.finish_workload(&workload, "when the variant was reinstalled").await?;
    let new = case.request(case.claim("new")).await?;
    tokio::try_join!(case.delete(&workload.claim), case.delete(&new))?;
    Ok("a pod kept using its volume, which was then reclaimed, and a new claim bound".into())
}
