//! Waiting: for a lock, for a while, or for a condition.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) async fn sleep_millis(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

/// Waits for something that must come about by itself.
pub(crate) async fn wait_until(what: &str, holds: impl AsyncFn() -> Result<bool>) -> Result<()> {
    wait_up_to(Duration::from_secs(90), what, holds).await
}

pub(crate) async fn wait_up_to(
    limit: Duration,
    what: &str,
    holds: impl AsyncFn() -> Result<bool>,
) -> Result<()> {
    let start = Instant::now();
    while !holds().await? {
        anyhow::ensure!(start.elapsed() < limit, "it never happened that {what}");
        sleep_millis(20).await;
    }
    Ok(())
}
