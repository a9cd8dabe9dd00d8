//! Tests that drive the `pvcheck` command, and need no cluster and no tool.
#![expect(clippy::unwrap_used, reason = "in a test's helper, a panic is the failure")]

mod diagnose;
mod doctor;
mod lint;
mod matrix;
mod planning;
mod printing;
#[path = "../live/support.rs"]
#[expect(dead_code, reason = "the live tests use the rest")]
mod support;
mod targets;
