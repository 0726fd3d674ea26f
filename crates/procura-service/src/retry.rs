//! Waiting between rounds of background work.

use std::time::Duration;

use jiff::SignedDuration;
use tokio_util::sync::CancellationToken;

/// Sleeps for `period`. False if the node was told to stop meanwhile.
pub(crate) async fn pause(period: Duration, stop: &CancellationToken) -> bool {
    stop.run_until_cancelled(tokio::time::sleep(period)).await.is_some()
}

const FIRST_PAUSE_SECS: i64 = 2;
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(1);

/// The pause after this many failed attempts. Each is twice the one before.
pub(crate) fn back_off(attempts: i64) -> SignedDuration {
    SignedDuration::from_secs(FIRST_PAUSE_SECS << (attempts.clamp(1, 20) - 1)).min(LONGEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_an_hour() {
        let pause = |attempts| back_off(attempts).as_secs();
        assert_eq!([1, 2, 3, 11, 12, 500].map(pause), [2, 4, 8, 2048, 3600, 3600]);
    }
}
