//! Holding a call until something has changed in the store. The change may come from any node, so only the store can
//! tell.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until};

use crate::error::ServiceError;

/// How many signed-in calls may wait on one node, and how many others. A waiting call counts against its agent's
/// requests at once, so this stays well below that limit.
const MAX_WAITING_CALLS: usize = 64;
/// The pause between two reads starts short, for a reply that comes at once, and doubles up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

/// Bounds how many calls wait on a node. Those who are signed out have places of their own, and so cannot take all.
pub(crate) struct WaitingCalls {
    signed_in: Semaphore,
    signed_out: Semaphore,
}

/// One call's place among those that wait.
pub(crate) struct WaitingCall<'a> {
    _place: SemaphorePermit<'a>,
}

impl WaitingCalls {
    pub(crate) fn new() -> Self {
        Self { signed_in: Semaphore::new(MAX_WAITING_CALLS), signed_out: Semaphore::new(MAX_WAITING_CALLS) }
    }

    /// `None` if too many wait already. That call is answered without waiting.
    pub(crate) fn enter(&self, is_signed_in: bool) -> Option<WaitingCall<'_>> {
        let places = if is_signed_in { &self.signed_in } else { &self.signed_out };
        places.try_acquire().ok().map(|_place| WaitingCall { _place })
    }
}

impl WaitingCall<'_> {
    /// Returns once `holds` is false, or `at_most` has passed.
    pub(crate) async fn wait_while<F: Future<Output = Result<bool, ServiceError>>>(
        self,
        at_most: Duration,
        holds: impl Fn() -> F,
    ) -> Result<(), ServiceError> {
        let deadline = Instant::now() + at_most;
        let mut pause = FIRST_PAUSE;
        while Instant::now() < deadline {
            sleep_until(deadline.min(Instant::now() + pause)).await;
            if !holds().await? {
                break;
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        Ok(())
    }
}
