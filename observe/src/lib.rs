//! Gathers what a cluster says about a cell, and publishes the findings as they appear.
//!
//! One task owns the [`State`]. Watches, log followers and the audit log's readers send it their
//! evidence through an [`Observer`], and the runner sends its questions the same way, in one queue.
//! So an answer always takes account of all that was seen before the question.
//!
//! This crate is internal to pvcheck and makes no promise of stability.

mod audit;
mod capture;
mod intake;
mod logs;
mod observer;
mod ownership;
mod serving;
mod state;
mod waits;

pub use capture::capture;
pub use observer::{Observer, Settings};
pub use serving::Creator;
pub use state::{ImageUse, State};
