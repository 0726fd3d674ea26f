//! Background work. Every node does it; the customer's lock lets only one take each operation.

use std::time::Duration;

use futures_util::StreamExt;
use procura_rules::operation::{Operation, State};
use procura_store::Result;
use tokio_util::sync::CancellationToken;

use crate::Gateway;

const RECOVER_EVERY: Duration = Duration::from_millis(500);
const RECOVER_AT_ONCE: u16 = 64;
const TIDY_EVERY: Duration = Duration::from_secs(10);

pub(crate) async fn pause(period: Duration, stop: &CancellationToken) -> bool {
    stop.run_until_cancelled(tokio::time::sleep(period)).await.is_some()
}

impl Gateway {
    /// The two run apart, so that a slow bank cannot delay a block or the read-only switch.
    pub(crate) async fn recover(&self, stop: &CancellationToken) {
        tokio::join!(self.follow_register(stop), self.recover_due(stop));
    }

    /// Pages and sign-ins have no commit to tell them that the register has moved.
    async fn follow_register(&self, stop: &CancellationToken) {
        while pause(RECOVER_EVERY, stop).await {
            // While the store is down, every call logs that already.
            drop(self.read_register().await);
        }
    }

    /// Expires what was not signed in time, and finishes what a crash or a silent bank left open.
    async fn recover_due(&self, stop: &CancellationToken) {
        while pause(RECOVER_EVERY, stop).await {
            let due = async {
                self.store.read().await?.due_operations(self.clock.now(), RECOVER_AT_ONCE.into()).await
            };
            let recover = |operation: Operation| async move {
                if let Err(error) = self.recover_one(&operation).await {
                    tracing::error!(%error, operation = %operation.id(), "recovery will try again");
                }
            };
            futures_util::stream::iter(due.await.unwrap_or_default())
                .for_each_concurrent(None, recover)
                .await;
        }
    }

    async fn recover_one(&self, due: &Operation) -> Result<()> {
        let mut is_ours = false;
        let take_over =
            |latest: Operation, now| latest.take_over(&self.rules(), now).inspect(|_| is_ours = true);
        let mut operation = self.update(due, take_over).await?;
        if !is_ours {
            return Ok(());
        }
        // Ask before sending again: the answer may make that needless.
        if let Some(enquiry) = operation.enquiry(&self.rules(), self.clock.now()) {
            operation = self.enquire(&operation, enquiry).await?;
        }
        if *self.perform(&operation, None).await?.state(self.clock.now()) == State::Unknown {
            tracing::warn!(operation = %operation.id(), "its outcome is still unknown; its id is its idempotency key");
        }
        Ok(())
    }

    /// Records the tallies of refusals, reads new keys, and deletes tokens and the like that have run out.
    pub(crate) async fn tidy(&self, stop: &CancellationToken) {
        while pause(TIDY_EVERY, stop).await {
            self.record_tallies().await;
            self.save_activity().await;
            self.rates.forget_idle();
            if let Err(error) = self.keys.reload(self.clock.now()) {
                tracing::error!(%error, "the keys stay as they were");
            }
            // In small transactions, so that calls are admitted in between.
            while !stop.is_cancelled() && self.sweep().await.is_ok_and(|deleted| deleted >= 1000) {}
        }
    }

    async fn sweep(&self) -> Result<u64> {
        let mut tx = self.store.begin_sweep().await?;
        let deleted = tx.sweep(self.clock.now()).await?;
        tx.commit().await.map(|()| deleted)
    }
}
