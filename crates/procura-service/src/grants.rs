//! Taking authority away. Each of these is one transaction, and holds on every node once it returns.

use jiff::Timestamp;
use procura_rules::bank::Notice;
use procura_rules::grant::Grant;
use procura_rules::operation::{Operation, Withdrawal};
use procura_rules::passkey::Login;
use procura_rules::record::{Actors, Chain, Entry, Event, Who};
use procura_rules::{CustomerId, GrantId, OperationId};
use procura_store::{Result, Tx};

use super::Office;
use crate::Gateway;

impl Office {
    /// Ends one of the customer's grants, or all of them. Returns the moment at which they ended.
    pub(crate) async fn disconnect(
        &self,
        customer: &CustomerId,
        only: Option<&GrantId>,
        by: &Who,
    ) -> Result<Timestamp> {
        let mut tx = self.store.begin_urgent(customer).await?;
        let now = self.clock.now();
        for grant in tx.open_grants(customer).await? {
            if only.is_none_or(|id| *id == grant.id) {
                self.end_grant(&mut tx, grant, by, now).await?;
            }
        }
        tx.commit().await.map(|()| now)
    }

    /// For staff: ends the chosen among a customer's grants, and says how many were live. Whoever connected those
    /// agents could connect them again, so the customer's logins are revoked too.
    pub(super) async fn end_grants(
        &self,
        tx: &mut Tx,
        customer: &CustomerId,
        by: &Who,
        is_chosen: impl Fn(&Grant) -> bool + Send,
    ) -> Result<usize> {
        let (mut grants, now) = (tx.open_grants(customer).await?, self.clock.now());
        grants.retain(is_chosen);
        let live = grants.iter().filter(|grant| grant.is_live(now)).count();
        for grant in grants {
            self.end_grant(tx, grant, by, now).await?;
        }
        self.revoke_logins(tx, customer).await?;
        Ok(live)
    }

    /// Signs every browser out. A session that is still open at the bank's login cannot sign one in again.
    async fn revoke_logins(&self, tx: &mut Tx, customer: &CustomerId) -> Result<()> {
        let mut history = tx.login_history(customer).await?;
        history.revoke(self.clock.now());
        tx.put_login_history(customer, &history).await?;
        tx.end_visits(customer).await
    }

    /// Whoever has the phone may be logged in on it, so the customer's logins are revoked too. `login` is the
    /// customer's, if it was they.
    pub(super) async fn remove_keys(
        &self,
        tx: &mut Tx,
        customer: &CustomerId,
        by: &Who,
        login: Option<Login>,
    ) -> Result<()> {
        let now = self.clock.now();
        let is_by_staff = login.is_none();
        let credential_ids = tx.passkeys(customer).await?.into_iter().map(|key| key.credential.id).collect();
        tx.record(&by.did(
            Event::KeysRemoved { credential_ids, login },
            Chain::Customer(customer.clone()),
            Some(customer),
            now,
        ))
        .await?;
        tx.remove_passkeys(customer).await?;
        tx.remove_app_keys(customer, now).await?;
        self.revoke_logins(tx, customer).await?;
        if is_by_staff {
            self.accept_new_subject(tx, customer).await?;
        }
        // The keys are gone whether or not the bank is up, and nobody waits for it to hear.
        let event = if is_by_staff { Notice::KEYS_RESET } else { Notice::PHONE_LOST };
        if let Some(notice) = Notice::new(&self.rules(), customer, event) {
            tx.queue_notice(&notice, now).await?;
        }
        self.withdraw(tx, customer, Withdrawal::LostPhone, |_| true).await
    }

    /// The way back in for a customer whom the bank's login has given a new `sub`. Staff have established who they
    /// are before resetting their keys, and no agent, key or mandate of the earlier subject is left to inherit.
    async fn accept_new_subject(&self, tx: &mut Tx, customer: &CustomerId) -> Result<()> {
        let mut history = tx.login_history(customer).await?;
        if history.accept_claimant(self.clock.now()) {
            tracing::info!("a reset of keys gives a customer's id to the subject that was last refused it");
            tx.put_login_history(customer, &history).await?;
        }
        Ok(())
    }

    /// Tokens need no visit: each hangs from the grant, and is checked against it on every use.
    pub(crate) async fn end_grant(&self, tx: &mut Tx, grant: Grant, by: &Who, now: Timestamp) -> Result<()> {
        let event = if grant.is_live(now) { Event::Disconnect { by: by.clone() } } else { Event::Lapse };
        let grant = Grant { ended_at: Some(now), ..grant };
        tx.put_grant(&grant).await?;
        tx.record(&Entry::new(Actors::of(&self.rules(), &grant, now), event, now)).await?;
        self.withdraw(tx, &grant.customer, Withdrawal::Disconnect, |operation| *operation.grant() == grant.id)
            .await
    }

    /// Withdraws the chosen among a customer's open operations, and what any mandate among them has approved.
    pub(crate) async fn withdraw(
        &self,
        tx: &mut Tx,
        customer: &CustomerId,
        why: Withdrawal,
        is_chosen: impl Fn(&Operation) -> bool + Send,
    ) -> Result<()> {
        let (open, now) = (tx.open_operations(customer).await?, self.clock.now());
        let chosen: Vec<OperationId> = open
            .iter()
            .filter(|operation| is_chosen(operation))
            .map(|operation| operation.id().clone())
            .collect();
        for operation in open {
            if [operation.id()].into_iter().chain(operation.mandate()).any(|id| chosen.contains(id)) {
                tx.apply(operation.withdraw(&self.rules(), why, now)).await?;
            }
        }
        Ok(())
    }
}

impl Gateway {
    /// "I lost my phone".
    pub(crate) async fn lose_phone(&self, login: &Login) -> Result<()> {
        let customer = &login.customer;
        let mut tx = self.store.begin_urgent(customer).await?;
        self.remove_keys(&mut tx, customer, &Who::Customer, Some(login.clone())).await?;
        tx.commit().await
    }
}
