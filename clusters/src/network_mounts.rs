//! What every throwaway node does before it is killed, so that it can end at once.

use std::time::Duration;

pub const RELEASE_SCRIPT: &str = include_str!("network_mounts.sh");
/// Only a server that has gone already takes this long, and then the node is killed all the same.
pub const RELEASE_DEADLINE: Duration = Duration::from_secs(10);
