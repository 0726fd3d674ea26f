//! Telling a load balancer that this node is going, before its port closes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use procura_service::config::Config;
use tokio_util::sync::CancellationToken;

/// Whether this node has been told to stop, and how long it serves on after that.
pub(crate) struct Shutdown {
    notice: Duration,
    has_begun: AtomicBool,
}

impl Shutdown {
    pub(crate) fn new(config: &Config) -> Self {
        let notice = config.file.network.shutdown_notice.as_ref();
        Self {
            notice: notice.map_or(Duration::ZERO, |period| period.0.unsigned_abs()),
            has_begun: AtomicBool::new(false),
        }
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::Relaxed)
    }

    /// Waits for `requested`, has `/readyz` fail while all else works on for the notice period, and then cancels
    /// `stop`.
    pub(crate) async fn give_notice(&self, requested: &CancellationToken, stop: &CancellationToken) {
        requested.cancelled().await;
        self.has_begun.store(true, Ordering::Relaxed);
        tokio::time::sleep(self.notice).await;
        stop.cancel();
    }
}
