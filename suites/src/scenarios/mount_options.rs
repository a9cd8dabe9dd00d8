//! A class's `mountOptions`, from the class to the pod's mount.

use pvcheck_model::ensure;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::{Result, Stop};
use pvcheck_model::variant::Capability;

use super::{Body, Scenario};
use crate::context::{CaseContext, Claim, Data};
use crate::need::{MOUNT, Need};

pub(super) const SCENARIO: Scenario = Scenario {
    name: "mount-options",
    proves: "A class's `mountOptions` reach its volumes, and show in a pod's mount",
    needs: &[Need::Csi, Need::Has(Capability::MountOptions), MOUNT],
    shows: Some(Capability::MountOptions),
    body: Body::Steps(|case| Box::pin(run(case))),
    ..Scenario::DEFAULT
};

/// Every file system has it, hardly any is mounted with it, and a container runtime keeps it.
const OPTION: &str = "nodiratime";

async fn run(case: &CaseContext) -> Result<String> {
    let class = case.copy_class(&*case.class, |copy| {
        copy.mount_options.get_or_insert_default().push(OPTION.into());
    });
    let (class, trial) = (class.await?, case.trying(Capability::MountOptions));
    let claim = case.create(Claim { class, trial, ..case.claim("data") }).await?;
    let data = Data::random();
    let report = case.run(&case.probe(&claim).put(&data).get().options()).await?;
    data.check(&report, &claim, "what its pod has just written")?;

    let volume = case.bound(&claim).await?;
    let given = volume.spec.as_ref().map_or(&[][..], |spec| spec.mount_options.items());
    ensure!(
        claim.class.mount_options.items().iter().all(|option| given.contains(option)),
        "{} has the mount options {given:?}, and not all those of its class",
        volume.reference()
    );
    let has_option = |key| report.get(key).split(',').any(|option| option == OPTION);
    if !has_option("options") {
        let sign = format!("the driver mounted a volume without its class's option {OPTION}");
        return Err(case.lacks(Capability::MountOptions, &sign));
    } else if has_option("usual") {
        return Err(Stop::skipped(format!(
            "the node's own disk is mounted with {OPTION}, so a volume may have it from there"
        )));
    }
    Ok(format!("the pod's mount had the class's option {OPTION}"))
}
