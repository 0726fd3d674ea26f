//! Telling the bank's API that a customer's keys have changed. Every node sends the notices that wait in the store,
//! and a lease gives each to one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::SignedDuration;
use procura_rules::bank::CustomerNotice;
use procura_store::{OutboxMessage, Store};
use tokio_util::sync::CancellationToken;

use crate::agents::RegistryCache;
use crate::bank::BankClient;
use crate::clock::Clock;
use crate::retry::{back_off, pause};

const POLL_EVERY: Duration = Duration::from_millis(500);
const BATCH_SIZE: u16 = 32;
/// A lease covers one request to the bank, and this much more for the commits before and after it.
const LEASE_FOR_COMMITS: SignedDuration = SignedDuration::from_secs(30);

/// Sends `customer.notice` to the bank's API.
pub(crate) struct Notices {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) registry: Arc<RegistryCache>,
    pub(crate) bank: Arc<BankClient>,
}

impl Notices {
    /// Records one attempt, and then makes it. The error is a cause for the node's log.
    pub(crate) async fn send(&self, notice: CustomerNotice) -> Result<(), String> {
        let rules = self.registry.rules();
        let permit = self.store.admit(notice.clear(&rules, self.clock.now())).await;
        self.bank.run(permit.map_err(|error| error.to_string())?).await
    }

    pub(crate) async fn deliver_until(&self, stop: &CancellationToken) {
        while pause(POLL_EVERY, stop).await {
            let now = self.clock.now();
            let until = now + self.registry.rules().bank_timeout + LEASE_FOR_COMMITS;
            // While the store is down, every call logs that already.
            let due = self.store.lease_notices(now, until, BATCH_SIZE).await.unwrap_or_default();
            join_all(due.iter().map(|message| self.deliver_notice(message))).await;
        }
    }

    /// A notice is never given up: it may be all that tells the bank that a thief has the customer's phone.
    async fn deliver_notice(&self, message: &OutboxMessage) {
        let sent = match message.notice() {
            Ok(notice) => self.send(notice).await,
            Err(error) => Err(error.to_string()),
        };
        let retry_at = sent.is_err().then(|| self.clock.now() + back_off(message.attempts));
        let OutboxMessage { id, attempts, .. } = message;
        if let Err(error) = self.store.settle_message(message, retry_at).await {
            tracing::error!(%error, id, "a notice may be sent again when its lease ends");
        }
        if let Err(cause) = sent {
            let since = message.created_at;
            tracing::warn!(id, attempts, cause, %since, "customer.notice failed, and will be sent again");
        }
    }
}
