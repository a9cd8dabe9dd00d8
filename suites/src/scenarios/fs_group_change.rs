//! A volume that passes from one `fsGroup` to another.

use pvcheck_model::ensure;
use pvcheck_model::stop::Result;
use pvcheck_model::variant::Capability;

use super::{Body, Scenario};
use crate::context::{CaseContext, Data};
use crate::need::{MOUNT, Need};

pub(super) const SCENARIO: Scenario = Scenario {
    name: "fs-group-change",
    proves: "Existing files pass to a new pod's `fsGroup`, under either `fsGroupChangePolicy`",
    needs: &[Need::Has(Capability::FsGroup), MOUNT],
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

const FIRST_GROUP: i64 = 4242;
/// `OnRootMismatch` may leave files alone only while the group stays the same. A driver that applies
/// the group itself is never told the policy, so that half is not checked.
const CHANGES: [(&str, i64); 2] = [("Always", 4343), ("OnRootMismatch", 4444)];

async fn run(case: &CaseContext) -> Result<String> {
    let claim = case.create(case.claim("data")).await?;
    let data = Data::random();
    let mut writer = case.probe(&claim).put(&data).holding();
    writer.fs_group = Some(FIRST_GROUP);
    let mut last = case.run(&writer).await?;
    let volume = case.bound(&claim).await?;

    for (policy, group) in CHANGES {
        // A driver may apply the group only as it stages the volume.
        case.unmount(&last.pod).await?;
        case.detached(&volume).await?;
        case.step(&format!("mounting claim data for group {group}, with the policy {policy}"));
        let mut reader = case.probe(&claim).get().group().holding();
        (reader.fs_group, reader.fs_group_change_policy) = (Some(group), Some(policy));
        last = case.run(&reader).await?;
        data.check(&last, &claim, "what a pod of another group wrote")?;
        let owner = last.get("group");
        ensure!(
            owner == group.to_string(),
            "with the policy {policy}, a file stayed with group {owner} for a pod whose fsGroup is \
             {group}"
        );
    }
    Ok("the file passed to each new fsGroup".into())
}
