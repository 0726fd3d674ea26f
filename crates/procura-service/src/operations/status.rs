//! Asking the bank what has become of operations that were sent.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use procura_rules::bank::StatusLookup;
use procura_rules::operation::Operation;
use procura_rules::{Cleared, OperationId};
use tokio::time::{Instant, timeout_at};

use super::Operations;
use crate::error::ServiceError;

const LOOKUPS_AT_ONCE: usize = 8;
/// The time for all of one refresh's look-ups together. Somebody is waiting for a page or a package.
const MAX_WAIT: Duration = Duration::from_secs(10);

impl Operations {
    /// The operation with its latest status at the bank, where the catalog has a way to ask for that.
    pub async fn with_latest_status(&self, operation: Operation) -> Result<Operation, ServiceError> {
        match operation.status_lookup(&self.registry.rules(), self.clock.now()) {
            Some(lookup) => self.look_up_status(&operation, lookup).await,
            None => Ok(operation),
        }
    }

    /// Records a status look-up, makes it, and stores the bank's reply.
    pub(crate) async fn look_up_status(
        &self,
        operation: &Operation,
        lookup: Cleared<StatusLookup>,
    ) -> Result<Operation, ServiceError> {
        let outcome = self.bank.run(self.store.admit(lookup).await?).await;
        self.record_bank_reply(operation, outcome).await
    }

    /// Asks the bank for the status of many payments, so that a dispute's figures are up to date. Returns those that
    /// the bank answered for in time.
    pub(crate) async fn refresh_statuses(
        &self,
        mut operations: Vec<Operation>,
    ) -> Result<BTreeSet<OperationId>, ServiceError> {
        operations.retain(|operation| operation.revision().terms.payment.is_some());
        if !self.bank.has_credentials() {
            tracing::warn!(
                "the bank cannot be asked for the latest status of payments; `procura check --live` says why"
            );
            return Ok(BTreeSet::new());
        }
        let deadline = Instant::now() + MAX_WAIT;
        // Each look-up runs to its end even if another fails, so that none is dropped in the middle of its commit.
        let answers: Vec<_> = stream::iter(operations)
            .map(|operation| self.refresh_status(operation, deadline))
            .buffer_unordered(LOOKUPS_AT_ONCE)
            .collect()
            .await;
        // A command may end before a node would next save the counts.
        self.activity.save().await;
        answers.into_iter().filter_map(Result::transpose).collect()
    }

    /// The operation's id, if the bank answered.
    async fn refresh_status(
        &self,
        operation: Operation,
        deadline: Instant,
    ) -> Result<Option<OperationId>, ServiceError> {
        let rules = self.registry.rules();
        let Some(lookup) =
            operation.status_lookup(&rules, self.clock.now()).filter(|_| Instant::now() < deadline)
        else {
            return Ok(None);
        };
        let permit = self.store.admit(lookup).await?;
        let outcome = match timeout_at(deadline, self.bank.run(permit)).await {
            Ok(outcome) if outcome.is_answer() => outcome,
            _ => return Ok(None),
        };
        self.record_bank_reply(&operation, outcome).await?;
        Ok(Some(operation.id().clone()))
    }
}
