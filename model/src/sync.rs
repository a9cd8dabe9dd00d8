//! Carrying on after a panic.

use std::panic::AssertUnwindSafe;
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures::FutureExt;

use crate::error::{Error, Result};

/// Locks `mutex` even after a panic elsewhere, so that cleanup still runs and the reports are
/// written.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work`, and makes an error of its panic, so that a bug costs no other case or cell.
pub async fn catch_panic<T>(work: impl Future<Output = T>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(panic.downcast_ref().copied()).unwrap_or("a panic");
        Error::Environment(format!("a bug in pvcheck: {message}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_harness_error() {
        let run = |index: usize| catch_panic(async move { Vec::from([7])[index] }).now_or_never();
        assert!(matches!(run(0), Some(Ok(7))));
        assert!(
            matches!(run(1), Some(Err(Error::Environment(it))) if it.contains("out of bounds"))
        );
    }
}
