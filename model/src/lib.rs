//! The words that pvcheck's parts share, and the one place where input files are read.
//!
//! This crate is internal to pvcheck and makes no promise of stability.

pub mod backend;
pub mod capability;
mod cell_id;
pub mod comparison;
pub mod error;
pub mod event;
pub mod evidence;
pub mod expected;
pub mod finding;
pub mod image;
pub mod input;
pub mod k8s;
pub mod loads;
pub mod merge;
pub mod object;
pub mod output;
pub mod phase;
#[cfg(test)]
mod properties;
pub mod rbac;
pub mod record;
pub mod recorder;
pub mod redact;
mod reference;
pub mod reproduction;
mod status;
pub mod stop;
pub mod switch;
pub mod sync;
pub mod units;
pub mod variant;
pub mod version;
pub mod wait;
pub mod yaml;
