//! The first half of a cell: all up to a running cluster, which can be had before the cell's turn.

use std::pin::pin;
use std::sync::Arc;

use jiff::Timestamp;
use pvcheck_clusters::{Cluster, ProviderKind};
use pvcheck_host::Job;
use pvcheck_model::error::{Error, Result};
use pvcheck_model::phase::Phase;
use pvcheck_model::record::CellId;
use pvcheck_model::recorder::Recorder;
use pvcheck_model::sync::catch_panic;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::prepare::{Prepared, prepare};
use super::reuse::UsedCluster;
use super::{Options, Runner};
use crate::plan::Cell;
use crate::trace::CellTrace;

const NOT_FRESH: &str = "This result is not from a fresh cluster: the variant was removed and \
    installed again. Its CRDs, custom resources, volumes and files on the nodes stayed.";

/// A cell that has its cluster, or knows why it has none.
pub struct Started {
    pub(super) attempt: Attempt,
    pub(super) outcome: Result<Ready, Unready>,
}

/// What one attempt at a cell records with, and is stopped by.
pub(super) struct Attempt {
    pub recorder: Recorder,
    pub began: Timestamp,
    pub trace: CellTrace,
    span: Span,
    pub halt: CancellationToken,
}

pub(super) struct Ready {
    pub prepared: Prepared,
    pub cluster: Arc<dyn Cluster>,
    /// What is known of the cluster from its earlier installs.
    pub used: Option<UsedCluster>,
}

pub(super) struct Unready {
    pub provider: ProviderKind,
    pub error: Error,
    /// The cluster that was offered, which is as good as it was.
    pub used: Option<UsedCluster>,
}

impl Attempt {
    /// Does a part of the cell's `work`, within its trace and until it is superseded.
    pub async fn run<T>(&self, options: &Options, work: impl Future<Output = T>) -> Result<T> {
        let mut work = pin!(catch_panic(work).instrument(self.span.clone()));
        if let Some(done) = options.superseded.run_until_cancelled(&mut work).await {
            return done;
        }
        self.recorder.mute();
        self.halt.cancel();
        work.await
    }
}

impl Runner {
    /// Prepares `cell`, and clears the `used` cluster for it or else creates one.
    pub async fn start(
        &self,
        cell: &Cell,
        options: &Options,
        used: Option<UsedCluster>,
    ) -> Started {
        let out = self.out.clone();
        let create_file =
            Arc::new(move |cell: &CellId, name: &str| out.create_evidence(cell, name));
        let recorder =
            Recorder::new(cell.id.clone(), options.round.clone(), self.events.clone(), create_file);
        cell.variant.stand_ins.iter().for_each(|stand_in| recorder.note(stand_in));
        let (trace, span) = CellTrace::start(cell.id.to_string());
        let (began, halt) = (Timestamp::now(), self.cancel.child_token());
        let attempt = Attempt { recorder, began, trace, span, halt };
        let work = Box::pin(self.get_ready(cell, options, &attempt, used));
        let outcome = match attempt.run(options, work).await {
            Ok(outcome) => outcome,
            Err(error) => Err(Unready { provider: cell.cluster.kind(), error, used: None }),
        };
        Started { attempt, outcome }
    }

    async fn get_ready(
        &self,
        cell: &Cell,
        options: &Options,
        Attempt { recorder, halt, .. }: &Attempt,
        mut used: Option<UsedCluster>,
    ) -> Result<Ready, Unready> {
        recorder.phase(Phase::Prepare);
        let job = Job::recorded_by(recorder, halt.clone());
        let images = used.as_ref().map(UsedCluster::images);
        let is_used = images.is_some();
        let preparing = async {
            let prepared = prepare(cell, self, options, images, &job).await?;
            prepared.releases.lint.iter().cloned().for_each(|finding| recorder.linted(finding));
            prepared.releases.notes().for_each(|note| recorder.note(note));
            recorder.phase(if is_used { Phase::Reset } else { Phase::Images });
            Ok(prepared)
        };
        // The old pods take a second or two to go, in which the chart can be rendered.
        let clearing = async { self.cancel.run_until_cancelled(used.as_mut()?.clear(cell)).await };
        let (prepared, cleared) = tokio::join!(preparing, clearing);
        let mut prepared = match prepared {
            Ok(prepared) => prepared,
            Err(error) => return Err(Unready { provider: cell.cluster.kind(), error, used }),
        };
        let provider = prepared.cluster.kind();

        if let Some(used) = used {
            let cleared = cleared.unwrap_or(Ok(()));
            match cleared.and_then(|()| used.leave_out_support(&mut prepared.releases)) {
                Ok(()) => {
                    recorder.note(NOT_FRESH);
                    recorder.phase(Phase::Images);
                    let supplied = used.supply(prepared.needed_images(cell), &job).await;
                    recorder.phase(Phase::Reset);
                    let (cluster, used) = (used.cluster(), Some(used));
                    return match supplied {
                        Ok(()) => Ok(Ready { prepared, cluster, used }),
                        Err(error) => Err(Unready { provider, error, used }),
                    };
                }
                Err(why) => {
                    recorder.notice(format!("It takes a new cluster, since {why}."));
                    used.destroy().await.into_iter().for_each(|note| recorder.note(&note));
                }
            }
        }
        recorder.phase(Phase::Images);
        // A cluster serves images for as long as its job lasts, which may be beyond this attempt.
        let job = Job::recorded_by(recorder, self.cancel.clone());
        match prepared.create_cluster(cell, recorder, &job).await {
            Ok(cluster) => Ok(Ready { prepared, cluster, used: None }),
            Err(error) => Err(Unready { provider, error, used: None }),
        }
    }
}

impl Started {
    /// Counts the time from now on as spent waiting for the cell's turn.
    pub(super) fn queued(self) -> Self {
        self.attempt.recorder.phase(Phase::Queue);
        self.attempt.recorder.progress("its cluster is up, and waits for its turn".to_owned());
        self
    }
}
