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

    /// Ends the chosen among a customer's grants, and says how many were live.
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
        Ok(live)
    }

    /// Whoever has the phone may be signed in on it, so every browser is signed out too. `login` is the customer's, if it was they.
    pub(super) async fn remove_keys(
        &self,
        tx: &mut Tx,
        customer: &CustomerId,
        by: &Who,
        login: Option<Login>,
    ) -> Result<()> {
        let now = self.clock.now();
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
        tx.end_visits(customer).await?;
        self.withdraw(tx, customer, Withdrawal::LostPhone, |_| true).await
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
        let now = self.clock.now();
        self.remove_keys(&mut tx, customer, &Who::Customer, Some(login.clone())).await?;
        tx.commit().await?;
        // The keys are gone whether or not the bank hears, and the customer does not wait for it.
        let (gateway, customer) = (self.clone(), customer.clone());
        self.tasks.spawn(crate::observe::carry(async move {
            if let Ok(permit) =
                gateway.store.admit(Notice::clear(&gateway.rules(), &customer, Notice::PHONE_LOST, now)).await
            {
                drop(gateway.at_bank(permit).await);
            }
        }));
        Ok(())
    }
}
