//! A pod's `fsGroup` as the only thing that lets it write.

use pvcheck_model::ensure;
use pvcheck_model::stop::Result;
use pvcheck_model::variant::Capability;

use super::Scenario;
use crate::context::{CaseContext, Data};
use crate::need::{MOUNT, Need};
use crate::scenarios::Body;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "fs-group",
    proves: "A pod that is not root writes through its `fsGroup`, which then owns the file",
    needs: &[Need::Has(Capability::FsGroup), MOUNT],
    shows: Some(Capability::FsGroup),
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

/// Any group that is not the pod's own.
const GROUP: i64 = 4242;

async fn run(case: &CaseContext) -> Result<String> {
    let claim = case.create(case.claim("data")).await?;
    let mut probe = case.probe(&claim).put(&Data::random()).group();
    probe.fs_group = Some(GROUP);
    let report = case.run(&probe).await?;
    let owner = report.get("group");
    ensure!(
        owner == GROUP.to_string(),
        "a new file belongs to group {owner}, not to the pod's fsGroup {GROUP}"
    );
    Ok(format!("a new file belongs to the pod's fsGroup {GROUP}"))
}
