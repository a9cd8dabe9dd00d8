//! Where a cell's time went.

use serde::{Deserialize, Serialize};

/// One phase of a cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PhaseRecord {
    /// The phase's name.
    pub name: String,
    /// How long it took.
    pub seconds: f64,
}
