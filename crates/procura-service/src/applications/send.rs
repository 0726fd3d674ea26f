//! Sending a signed application to the bank's API, and following it until the bank has decided.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use procura_rules::application::Application;
use procura_rules::bank::{BankRequest, WriteAttempt};
use procura_rules::record::{Initiator, RecordEntry};
use procura_rules::staff::{SettledOutcome, StaffAction};
use procura_rules::{CustomerId, OperationId};
use procura_store::{Connection, Permit, Tx, retry_on_conflict};
use tokio_util::sync::CancellationToken;

use super::{Applications, Kept};
use crate::error::{ServiceError, StaffError};
use crate::retry::pause;

const LOOK_EVERY: Duration = Duration::from_secs(2);
const DUE_AT_ONCE: u32 = 64;
const FOLLOWED_AT_ONCE: usize = 8;

impl Applications {
    /// Makes one attempt, and records the bank's reply.
    pub(super) async fn send(
        &self,
        id: &OperationId,
        permit: Permit<WriteAttempt<'_>>,
    ) -> Result<(), ServiceError> {
        let update = self.bank.run(permit).await;
        self.change(id, |application| application.take_reply(update.clone(), self.clock.now())).await
    }

    /// Takes up the applications that have come due, until `stop`. Every node does this, and a lease keeps them apart.
    pub(crate) async fn follow_until(&self, stop: &CancellationToken) {
        while pause(LOOK_EVERY, stop).await {
            let due =
                async { self.store.read().await?.due_applications(self.clock.now(), DUE_AT_ONCE).await };
            let follow = |id: OperationId| async move {
                if !stop.is_cancelled()
                    && let Err(error) = self.follow(&id).await
                {
                    tracing::error!(%error, application = %id, "an application will be taken up again");
                }
            };
            // While the store is down, every call logs that already.
            stream::iter(due.await.unwrap_or_default()).for_each_concurrent(FOLLOWED_AT_ONCE, follow).await;
        }
    }

    /// Asks the bank first, and sends again only if that finds nothing.
    async fn follow(&self, id: &OperationId) -> Result<(), ServiceError> {
        let rules = &*self.registry.rules();
        let take_over = |round| async move {
            let mut tx = self.begin(round).await?;
            let Some(mut application) = tx.application(id).await? else { return Ok(None) };
            let has_request = self.request(&mut tx, id).await?.is_some();
            let Some(entry) = application.take_over(rules, has_request, self.clock.now()) else {
                return Ok(None);
            };
            put(&mut tx, &application, entry.as_slice())?;
            tx.commit().await?;
            Ok::<_, ServiceError>(Some(application))
        };
        let Some(application) = retry_on_conflict(take_over).await? else { return Ok(()) };

        if let Some(lookup) = application.status_lookup(rules, self.clock.now()) {
            let update = self.bank.run(self.store.admit(lookup).await?).await;
            self.change(id, |application| application.take_finding(update.clone(), self.clock.now())).await?;
        }
        // No commit of an application's confirms the registry, which may have paused all changes meanwhile.
        self.registry.refresh().await?;
        let rules = &*self.registry.rules();
        let lease = application.due_at;
        let send_again = |round| async move {
            let mut tx = self.begin(round).await?;
            // Another node has it, if this one has outstayed its lease.
            let Some(mut application) = tx.application(id).await?.filter(|it| it.due_at == lease) else {
                return Ok(None);
            };
            let attempt = application.send_again(rules, self.request(&mut tx, id).await?, self.clock.now());
            put(&mut tx, &application, &[])?;
            Ok::<_, ServiceError>(match attempt {
                Some(attempt) => Some(tx.admit(attempt).await?),
                None => tx.commit().await.map(|()| None)?,
            })
        };
        match retry_on_conflict(send_again).await? {
            Some(permit) => self.send(id, permit).await,
            None => Ok(()),
        }
    }

    /// Enters the outcome that staff have found.
    pub(crate) async fn settle(
        &self,
        mut tx: Tx,
        who: &Initiator,
        id: &OperationId,
        (outcome, customer): (SettledOutcome, Option<CustomerId>),
        reason: String,
    ) -> Result<(), StaffError> {
        let now = self.clock.now();
        let mut application = signed_application(&mut tx, id).await?;
        let entries = application.settle(who, outcome, customer.clone(), now)?;
        put(&mut tx, &application, &entries)?;
        let action = StaffAction::SettledApplication { application: id.clone(), outcome, customer, reason };
        tx.record(&who.record_of_staff_action(action, now))?;
        Ok(tx.commit().await?)
    }

    async fn request(&self, tx: &mut Tx, id: &OperationId) -> Result<Option<BankRequest>, ServiceError> {
        Ok(self.unseal(tx, Kept::Request, id).await?)
    }

    async fn change(
        &self,
        id: &OperationId,
        change: impl Fn(&mut Application) -> Option<RecordEntry>,
    ) -> Result<(), ServiceError> {
        let change = &change;
        retry_on_conflict(|round| async move {
            let mut tx = self.begin(round).await?;
            let mut application = tx.application(id).await?.ok_or_else(|| ServiceError::row_missing(id))?;
            let entry = change(&mut application);
            put(&mut tx, &application, entry.as_slice())?;
            Ok(tx.commit().await?)
        })
        .await
    }
}

/// The application that staff have named.
pub(crate) async fn signed_application(
    store: &mut Connection,
    id: &OperationId,
) -> Result<Application, StaffError> {
    let text = format!("There is no application {id}. It was never signed, or its records have been erased.");
    store.application(id).await?.ok_or(StaffError::NotFound(text))
}

fn put(tx: &mut Tx, application: &Application, entries: &[RecordEntry]) -> Result<(), ServiceError> {
    if application.is_answered() {
        tx.remove_expiring_value(&Kept::Request.key(&application.id));
    }
    tx.put_application(application)?;
    Ok(entries.iter().try_for_each(|entry| tx.record(entry))?)
}
