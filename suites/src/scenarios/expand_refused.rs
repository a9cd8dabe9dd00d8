//! A class that forbids expansion. The API server does the refusing, so this is opt-in.

use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::{Result, Stop};

use super::{Scenario, When};
use crate::context::{CaseContext, Claim, Growth};
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "expand-refused",
    proves: "A claim cannot grow when its class forbids it",
    when: When::Named,
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

async fn run(case: &CaseContext) -> Result<String> {
    let class = match &case.class {
        class if class.allows_expansion() => {
            case.copy_class(&**class, |copy| copy.allow_volume_expansion = Some(false)).await?
        }
        class => class.clone(),
    };
    let claim = case.request(Claim { class, ..case.claim("fixed") }).await?;
    let growth = Growth::of(&*case.bound(&claim).await?);
    match case.ask_to_grow(&claim, growth).await {
        Err(refusal) if refusal.code == Some(403) && refusal.cause.contains("resize") => {
            Ok(format!("the request to grow to {} was refused", growth.to))
        }
        Err(error) => Err(error.into()),
        Ok(()) => Err(Stop::failed(format!(
            "claim fixed was allowed to grow, although class {} forbade it",
            claim.class.name()
        ))),
    }
}
