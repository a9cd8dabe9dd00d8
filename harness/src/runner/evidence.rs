//! Answers the scenarios' questions from the observer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Pod;
use pvcheck_model::evidence::AuditRecord;
use pvcheck_model::finding::Finding;
use pvcheck_model::object::ObjectRef;
use pvcheck_model::recorder::Recorder;
use pvcheck_observe::{Creator, Observer};
use pvcheck_suites::Evidence;
use tokio::sync::watch;

use super::context::CellContext;

/// How far the audit log may lag behind the watches.
const AUDIT_LAG: Duration = Duration::from_secs(5);

pub struct ObservedEvidence {
    observer: Arc<Observer>,
    recorder: Recorder,
    /// Where pvcheck installed nothing, whatever makes the volumes is the variant.
    checks_creators: AtomicBool,
}

impl ObservedEvidence {
    pub fn new(CellContext { cell, recorder, observed, .. }: &CellContext) -> Self {
        let observer = observed.observer.clone();
        let checks_creators = (cell.installs() && observer.has_audit()).into();
        Self { observer, recorder: (*recorder).clone(), checks_creators }
    }
}

impl Evidence for ObservedEvidence {
    fn finding<'a>(
        &'a self,
        wanted: &'a (dyn Fn(&Finding) -> bool + Sync),
    ) -> BoxFuture<'a, Finding> {
        Box::pin(self.observer.finding(wanted))
    }

    fn expect_refusal(&self, object: &ObjectRef) {
        self.observer.expect_refusal(object.clone());
    }

    fn lock_writes(&self) -> Option<watch::Receiver<Vec<AuditRecord>>> {
        self.observer.lock_writes()
    }

    fn pods(&self) -> BoxFuture<'_, Vec<Arc<Pod>>> {
        Box::pin(self.observer.ask(|state| state.owned()))
    }

    fn addressable_pods(&self) -> BoxFuture<'_, Vec<Arc<Pod>>> {
        Box::pin(self.observer.ask(|state| state.addressable_pods()))
    }

    fn foreign_creator<'a>(&'a self, volume: &'a ObjectRef) -> BoxFuture<'a, Option<String>> {
        Box::pin(async move {
            let volume = self.checks_creators.load(Ordering::Relaxed).then(|| volume.clone())?;
            let creator = self.observer.until(move |state| state.creator(&volume));
            match tokio::time::timeout(AUDIT_LAG, creator).await {
                Ok(Ok(Creator::Other(name))) => return Some(name),
                Ok(_) => {}
                Err(_) => {
                    self.checks_creators.store(false, Ordering::Relaxed);
                    self.recorder.note(
                        "The audit log shows no service account making the volumes, so it is not \
                         proven that the variant made them.",
                    );
                }
            }
            None
        })
    }
}
