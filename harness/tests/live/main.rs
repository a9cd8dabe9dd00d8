//! Tests that drive the `pvcheck` command against real clusters, as a user would.
#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "in a test's helper, a panic is the failure")]

mod action;
mod aws;
mod causes;
mod chart_server;
mod charts;
mod containers;
mod evaluator;
mod existing;
mod faults;
mod kept;
mod leftovers;
mod local;
mod local_node;
mod matrix;
mod report;
mod repro;
mod rig;
mod run;
mod soak;
mod support;
mod twins;
mod verdicts;
