//! The discover phase: finds what there is to test, in the live cluster.

mod classes;
mod serving;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::storage::v1::CSINode;
use pvcheck_diagnosis::programs::Program;
use pvcheck_install::Installer;
use pvcheck_kube::{Goal, Progress, Resource};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::{Object, ObjectRef};
use pvcheck_model::stop::Result;
use pvcheck_model::sync::lock;
use pvcheck_model::variant::Capability;
use pvcheck_observe::Observer;
use pvcheck_suites::Subject;

use super::context::CellContext;
use super::install;

const REGISTRATION_DEADLINE: Duration = Duration::from_secs(10);

pub struct Discovery<'a> {
    context: &'a CellContext<'a>,
    installer: Installer,
    /// The classes that pvcheck made.
    made: Mutex<Vec<(Resource, ObjectRef)>>,
}

impl<'a> Discovery<'a> {
    pub fn new(context: &'a CellContext<'a>) -> Self {
        Self { context, installer: install::installer(context), made: Mutex::default() }
    }

    /// What there is to test, now that these objects are `installed`.
    pub async fn subject(&self, installed: &[Object]) -> Result<Subject> {
        let (cell, waiter) = (self.context.cell, &self.installer.waiter);
        let mut subject = Subject {
            size: cell.variant.size,
            declared: cell.variant.capabilities.clone(),
            lock: cell.variant.lock.clone(),
            burst: cell.variant.burst.clone(),
            may_disrupt: cell.may_disrupt,
            scripts: cell.scripts.clone(),
            ..Subject::default()
        };
        if self.context.prepared.releases.aws.is_some() {
            subject.declared.insert(Capability::Mount, false);
        }
        (subject.classes, subject.made_up.class) = self.storage_classes(installed).await?;
        let provisioners: BTreeSet<_> =
            subject.classes.iter().map(|it| it.provisioner.clone()).collect();
        if !cell.installs() {
            serving::adopt_pods(self.observer(), waiter.watches.client(), provisioners.clone())
                .await;
        }
        // A user's own cluster may have a node that is down, and a pod there that is never ready.
        if cell.is_throwaway() {
            install::await_owned(self.context).await?;
        }
        let pods = self.observer().ask(|state| state.owned::<Pod>()).await;
        let runs = |program: Program| pods.iter().any(|pod| program.runs_in(pod.containers()));
        if cell.installs() && runs(Program::CsiProvisioner) {
            self.await_registration(&provisioners).await;
        }
        subject.runs_resizer = runs(Program::Resizer);
        subject.runs_snapshot_controller = runs(Program::SnapshotController);
        subject.drivers = waiter.list().await?;
        subject.drivers.retain(|driver| provisioners.contains(driver.name()));
        subject.nodes = waiter.list().await?;
        subject.csi_nodes = waiter.list().await?;
        let wants_snapshots = subject
            .declared
            .get(&Capability::Snapshots)
            .copied()
            .unwrap_or(runs(Program::Snapshotter));
        (subject.snapshot_classes, subject.made_up.snapshot_class) =
            self.snapshot_classes(installed, &provisioners, wants_snapshots).await?;
        Ok(subject)
    }

    /// Removes the classes that pvcheck made on a cluster that stays.
    pub async fn remove_made_classes(&self) {
        let made = std::mem::take(&mut *lock(&self.made));
        for (resource, at) in made.iter().filter(|_| !self.context.cell.is_throwaway()) {
            if let Err(error) =
                self.installer.waiter.watches.client().delete(resource, at, None, None).await
            {
                self.context.recorder.note(&format!("Left behind: {at}: {}", error.cause));
            }
        }
    }

    fn observer(&self) -> &Arc<Observer> {
        &self.context.observed.observer
    }

    /// A node plugin registers a moment after it is Ready, and only then is it known what it can
    /// do.
    async fn await_registration(&self, provisioners: &BTreeSet<String>) {
        let waiter = &self.installer.waiter;
        let nodes = waiter.watches.store::<CSINode>();
        let check = || match nodes
            .list()
            .iter()
            .flat_map(|it| &it.spec.drivers)
            .any(|it| provisioners.contains(&it.name))
        {
            true => Progress::Done,
            false => Progress::Pending("no node lists it".to_owned()),
        };
        let registered = waiter.state(
            std::slice::from_ref(&nodes.watch),
            Goal::general("the driver to register"),
            &check,
        );
        // One that never does is named by the first scenario that mounts a volume.
        let _ = tokio::time::timeout(REGISTRATION_DEADLINE, registered).await;
    }
}
