//! Asking the bank for the latest status of payments, before anybody is told what was lost by them.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use procura_rules::OperationId;
use procura_rules::operation::Operation;
use tokio::time::{Instant, timeout_at};

use super::{Office, Result};
use crate::bank::BankApi;
use crate::perform::reload;

const LOOKUPS_AT_ONCE: usize = 8;
/// For all of them together. Somebody is waiting for a page or a package.
const PATIENCE: Duration = Duration::from_secs(10);

impl Office {
    /// Stores what the bank says, and returns the payments that it answered for.
    pub(super) async fn refresh_statuses(
        &self,
        mut operations: Vec<Operation>,
    ) -> Result<BTreeSet<OperationId>> {
        operations.retain(|operation| operation.revision().terms.payment.is_some());
        let bank = match &self.bank {
            Ok(bank) => bank,
            Err(error) => {
                tracing::warn!(%error, "the bank cannot be asked for the latest status of payments");
                return Ok(BTreeSet::new());
            }
        };
        let deadline = Instant::now() + PATIENCE;
        // Each look-up runs to its end even if another fails, so that none is dropped in the middle of its commit.
        let answers: Vec<_> = stream::iter(operations)
            .map(|operation| self.refresh_status(bank, operation, deadline))
            .buffer_unordered(LOOKUPS_AT_ONCE)
            .collect()
            .await;
        answers.into_iter().filter_map(Result::transpose).collect()
    }

    /// The operation's id, if the bank answered.
    async fn refresh_status(
        &self,
        bank: &BankApi,
        operation: Operation,
        deadline: Instant,
    ) -> Result<Option<OperationId>> {
        let rules = self.rules();
        let Some(enquiry) = operation.enquiry(&rules, self.clock.now()).filter(|_| Instant::now() < deadline)
        else {
            return Ok(None);
        };
        let permit = self.store.admit(enquiry).await?;
        let news = match timeout_at(deadline, bank.run(self, None, permit)).await {
            Ok(news) if news.is_answer() => news,
            _ => return Ok(None),
        };
        let mut tx = self.store.begin(operation.customer()).await?;
        let latest = reload(&mut tx, &operation).await?;
        let status_before = latest.stored_state().status();
        if let Some(step) = latest.learn(&rules, news, self.clock.now()) {
            let changed = self.commit_step(tx, step).await?;
            if changed.stored_state().status() != status_before {
                self.count_payment(&changed);
                self.save_activity().await;
            }
        }
        Ok(Some(operation.id().clone()))
    }
}
