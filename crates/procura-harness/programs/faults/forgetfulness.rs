//! Agents that lose track of a request, and so ask for the same payment again with a new idempotency key.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use fastrand::Rng;

use crate::wait::{lock, wait_until};

/// How a request stood when the agent stopped repeating it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RequestEnding {
    Success,
    Silence,
    UnknownOutcome,
    Decline,
    Failure,
    /// The customer left it unsigned, or the gateway refused it for a reason that no new key changes.
    DeadEnd,
}

/// How readily the agents lose track of what they have asked for.
pub(crate) struct Forgetfulness {
    is_on: bool,
    is_total: AtomicBool,
    retries: Mutex<BTreeMap<RequestEnding, u32>>,
}

impl Forgetfulness {
    pub(crate) fn new(is_on: bool) -> Self {
        Self { is_on, is_total: AtomicBool::new(false), retries: Mutex::default() }
    }

    /// Makes every agent forget every request, until there have been a few more retries.
    pub(crate) async fn inject(&self) -> Result<()> {
        let wanted = self.count() + 6;
        self.is_total.store(true, Ordering::Relaxed);
        let retried = wait_until("agents retried", async || Ok(self.count() >= wanted)).await;
        self.is_total.store(false, Ordering::Relaxed);
        retried
    }

    fn count(&self) -> u32 {
        lock(&self.retries).values().sum()
    }

    pub(crate) fn summary(&self) -> String {
        let count = self.count();
        format!("{count} retries with a new key and memo, after {:?}", lock(&self.retries))
    }

    /// Counts a retry with a new key and memo, by how the request before it ended.
    pub(crate) fn count_retry(&self, after: RequestEnding) {
        *lock(&self.retries).entry(after).or_default() += 1;
    }

    /// Whether the agent loses track of a request that ended in this way.
    pub(crate) fn forgets(&self, ending: RequestEnding, rng: &mut Rng) -> bool {
        let one_in = match ending {
            RequestEnding::DeadEnd => return false,
            RequestEnding::Success => 16,
            _ => 3,
        };
        self.is_on && (self.is_total.load(Ordering::Relaxed) || rng.u8(..one_in) == 0)
    }
}
