//! What scenarios ask of the cluster's provider.

use std::fmt::Debug;

use futures::future::BoxFuture;
use pvcheck_model::stop::Result;

/// Stops and starts the kubelet of a node, and leaves its containers running.
pub trait Kubelets: Debug + Send + Sync {
    /// Returns once the kubelet's process has ended.
    fn stop<'a>(&'a self, node: &'a str) -> BoxFuture<'a, Result<()>>;

    /// Returns once a new process has started.
    fn start<'a>(&'a self, node: &'a str) -> BoxFuture<'a, Result<()>>;
}
