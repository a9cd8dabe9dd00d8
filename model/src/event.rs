//! What a run tells its reporters while it goes on.

use std::sync::mpsc::Sender;

use crate::finding::Finding;
use crate::record::{CaseRecord, CellId, CellRecord, RunRecord, Signal};
use crate::redact::Redact;

/// Something that happened in a run. One stream of these feeds every reporter.
#[derive(Clone, Debug)]
pub enum Event {
    /// The plan is settled.
    RunStarted {
        /// The cells that will run.
        cells: Vec<CellId>,
    },
    /// A cell began.
    CellStarted(CellId),
    /// A cell or one of its cases began a step.
    Step {
        /// The cell.
        cell: CellId,
        /// The case, or none for the cell's own work, such as fetching a tool.
        case: Option<String>,
        /// What is being done.
        text: String,
    },
    /// A long step is still going. The next one replaces it.
    Progress {
        /// The cell.
        cell: CellId,
        /// How far it is.
        text: String,
    },
    /// A finding first appeared.
    Finding(CellId, Box<Finding>),
    /// Something that the user must read, such as how to reach a kept cluster.
    Notice(CellId, String),
    /// A case ended.
    CaseFinished(CellId, Box<CaseRecord>),
    /// A cell ended.
    CellFinished(Box<CellRecord>),
    /// A signal arrived, and the run is cleaning up.
    Interrupted(Signal),
    /// The run ended.
    RunFinished(Box<RunRecord>),
}

/// The only way to the reporters. Every event loses its secrets here.
#[derive(Clone)]
pub struct EventSink(pub Sender<Event>);

impl EventSink {
    /// Redacts `event`, and hands it to the reporters.
    pub fn send(&self, mut event: Event) {
        match &mut event {
            Event::Step { text, .. } | Event::Progress { text, .. } | Event::Notice(_, text) => {
                text.redact()
            }
            Event::Finding(_, finding) => finding.redact(),
            Event::CaseFinished(_, case) => case.redact(),
            Event::CellFinished(cell) => cell.redact(),
            Event::RunFinished(run) => run.redact(),
            Event::RunStarted { .. } | Event::CellStarted(_) | Event::Interrupted(_) => {}
        }
        // The reporters outlive every cell, unless they panic, which their own thread reports.
        let _ = self.0.send(event);
    }
}
