//! Starts the search for the workloads behind a class that pvcheck did not install.

use std::collections::BTreeSet;

use k8s_openapi::api::coordination::v1::Lease;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::stop::{Result, Stop};

use super::Discovery;

impl Discovery<'_> {
    pub(super) async fn adopt_serving(&self, provisioners: BTreeSet<String>) -> Result<()> {
        if let Some(named) = self.context.cell.variant.provisioner_workload.clone() {
            self.adopt_named(named).await?;
        }
        // Without the right to list leases, the other signs have to do.
        let leases = self.installer.waiter.watches.client().list::<Lease>(None).await;
        self.observer().adopt_serving(provisioners, leases.unwrap_or_default());
        Ok(())
    }

    async fn adopt_named(&self, named: String) -> Result<()> {
        let unknown = Stop::misconfigured(format!(
            "--provisioner-workload: the cluster has no workload `{named}`; \
             give it as NAMESPACE/NAME"
        ));
        let found = self.observer().ask(move |state| {
            let workloads = state.objects.workloads();
            let named =
                workloads.filter(|it| named.split_once('/') == it.namespace().zip(Some(it.name())));
            Vec::from_iter(named.map(|workload| state.objects.root(workload).clone()))
        });
        let workloads = Some(found.await).filter(|found| !found.is_empty()).ok_or(unknown)?;
        self.observer().adopt(&workloads);
        Ok(())
    }
}
