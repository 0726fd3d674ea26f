//! The gateway's own actions by which an agent knows and undoes its own state. None of them asks the bank.

use std::sync::Arc;

use procura_rules::record::Initiator;
use procura_rules::widening::AccessRequest;
use procura_rules::{
    AccessQuery, AccessRequestCall, Answer, CallResult, Cancellation, CancellationDecision, Disconnection,
    OperationListing, OperationWait, Refusal,
};
use procura_store::{Store, Tx};

use crate::clock::Clock;
use crate::error::ServiceError;
use crate::grants::Grants;
use crate::waiting::WaitingCalls;

/// Carries out the decisions on the gateway's own actions. Each answer that it returns has been recorded.
pub(crate) struct OwnActions {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) grants: Arc<Grants>,
    pub(crate) waiting: Arc<WaitingCalls>,
}

impl OwnActions {
    pub(crate) async fn get_access(
        &self,
        query: AccessQuery<'_>,
    ) -> Result<Result<CallResult, Refusal>, ServiceError> {
        let totals = self.grants.totals(query.grant()).await?;
        let request = self.store.read().await?.expiring_value(&query.request_key(), self.clock.now()).await?;
        self.record(query.decide(totals, request.as_ref())).await
    }

    pub(crate) async fn list_operations(
        &self,
        listing: OperationListing<'_>,
    ) -> Result<Result<CallResult, Refusal>, ServiceError> {
        let operations =
            self.store.read().await?.operations_of_agent(listing.grant(), listing.range()).await?;
        self.record(listing.decide(&operations)).await
    }

    pub(crate) async fn request_access(
        &self,
        call: AccessRequestCall<'_>,
    ) -> Result<Result<CallResult, Refusal>, ServiceError> {
        let mut tx = self.store.begin(call.customer()).await?;
        let key = AccessRequest::key(call.sign_in());
        let sign_in = tx.sign_in(call.sign_in()).await?;
        let (answer, request) = call.decide(sign_in.as_ref());
        tx.record(&answer.entry)?;
        if let Some(request) = request {
            tx.put_expiring_value(&key, &request, request.expires_at)?;
        }
        commit(tx, answer).await
    }

    /// Sending an operation takes the same lock, so it is either cancelled or sent, and the answer says which. The
    /// transaction is an ordinary one, so that an agent's calls cannot hold up a customer's Disconnect.
    pub(crate) async fn cancel(
        &self,
        cancellation: Cancellation<'_>,
    ) -> Result<Result<CallResult, Refusal>, ServiceError> {
        let mut tx = self.store.begin(cancellation.customer()).await?;
        let named = tx.operation(cancellation.operation_id()).await?;
        let open = tx.open_operations(cancellation.customer()).await?;
        let key = cancellation.count_key();
        let earlier = tx.expiring_value(&key, self.clock.now()).await?;
        let CancellationDecision { answer, steps, taken_back } =
            cancellation.decide(named.as_ref(), open, earlier);
        if let Some(taken_back) = taken_back {
            tx.put_expiring_value(&key, &taken_back, taken_back.until)?;
        }
        tx.record(&answer.entry)?;
        for step in steps {
            tx.apply(step)?;
        }
        commit(tx, answer).await
    }

    pub(crate) async fn disconnect(
        &self,
        disconnection: Disconnection<'_>,
    ) -> Result<Result<CallResult, Refusal>, ServiceError> {
        let id = disconnection.grant().id.clone();
        let mut tx = self.store.begin(&disconnection.grant().customer).await?;
        let answer = disconnection.decide();
        // The call's record confirms that its token is still good, which must come before the grant changes.
        tx.record(&answer.entry)?;
        tx.write_records().await?;
        let (grant, _) = tx.grant(&id).await?.ok_or_else(|| ServiceError::row_missing(&id))?;
        self.grants.end_grant(&mut tx, grant, &Initiator::Agent, self.clock.now()).await?;
        commit(tx, answer).await
    }

    /// Waits until an operation has an outcome, or the agent's patience ends. The wait is recorded first, since a
    /// caller who hangs up meanwhile gets no answer, and so no other record.
    pub(crate) async fn wait(&self, wait: OperationWait) -> Result<(), ServiceError> {
        let Some(waiting) = self.waiting.enter(true) else { return Ok(()) };
        self.store.record(&wait.entry).await?;
        let is_open = || async {
            let operation = self.store.read().await?.operation(&wait.operation).await?;
            Ok(operation.is_some_and(|operation| operation.is_worth_waiting_for(self.clock.now())))
        };
        waiting.wait_while(wait.at_most, is_open).await
    }

    async fn record(&self, answer: Answer) -> Result<Result<CallResult, Refusal>, ServiceError> {
        self.store.record(&answer.entry).await?;
        Ok(answer.result)
    }
}

async fn commit(tx: Tx, answer: Answer) -> Result<Result<CallResult, Refusal>, ServiceError> {
    tx.commit().await?;
    Ok(answer.result)
}
