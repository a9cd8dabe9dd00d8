//! A new claim with a deleted claim's name, as when an application is installed again.

use pvcheck_model::ensure;
use pvcheck_model::stop::Result;

use super::{Body, Scenario};
use crate::context::CaseContext;
use crate::need::{MOUNT, Need};

pub(super) const SCENARIO: Scenario = Scenario {
    name: "reuse-name",
    proves: "A new claim with the name of a deleted one is empty",
    needs: &[MOUNT, Need::DeletingClass],
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let first = case.create(case.claim("data")).await?;
    case.write(&first).await?;
    case.delete(&first).await?;

    let second = case.create(case.claim("data")).await?;
    let report = case.run(&case.probe(&second).get()).await?;
    ensure!(
        report.get("found") == "nothing",
        "a new claim holds the data of the deleted claim of its name, so that was never deleted"
    );
    Ok("a new claim with a deleted claim's name was empty".into())
}
