//! How a case and a run can end.

use serde::{Deserialize, Serialize};

/// How a case ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// It proved what it set out to.
    Passed,
    /// The thing under test failed.
    Failed,
    /// It did not run, for the reason in its message.
    Skipped,
    /// The arguments, config or values are wrong, so there is no verdict.
    Misconfigured,
    /// The harness or the environment failed, so there is no verdict.
    #[default]
    Error,
}

/// A signal that ends a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    /// Ctrl-C.
    #[serde(rename = "SIGINT")]
    Interrupt,
    /// A request to terminate.
    #[serde(rename = "SIGTERM")]
    Terminate,
    /// The terminal was closed.
    #[serde(rename = "SIGHUP")]
    Hangup,
}

/// How pvcheck exits. The codes are a contract.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Nothing failed, and something was proved.
    Passed = 0,
    /// The thing under test failed.
    Failed = 1,
    /// The arguments, config or values are wrong, or nothing selected could run.
    Usage = 2,
    /// The harness, a prerequisite or the environment failed.
    Harness = 3,
    /// Ended by SIGHUP.
    HungUp = 129,
    /// Ended by SIGINT.
    Interrupted = 130,
    /// Ended by SIGTERM.
    Terminated = 143,
}

impl From<Signal> for Exit {
    fn from(signal: Signal) -> Self {
        match signal {
            Signal::Interrupt => Self::Interrupted,
            Signal::Terminate => Self::Terminated,
            Signal::Hangup => Self::HungUp,
        }
    }
}
