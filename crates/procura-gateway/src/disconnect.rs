//! Taking authority away. Each of these is one transaction, and holds on every node once it returns.

use jiff::Timestamp;
use procura_rules::bank::Notice;
use procura_rules::grant::Grant;
use procura_rules::operation::Withdrawal;
use procura_rules::passkey::Login;
use procura_rules::record::{Actors, Entry, Event};
use procura_rules::{CustomerId, GrantId};
use procura_store::{Result, Tx};

use crate::Gateway;

impl Gateway {
    /// Ends one of the customer's grants, or all of them. Returns the moment at which they ended.
    pub(crate) async fn disconnect(
        &self,
        customer: &CustomerId,
        only: Option<&GrantId>,
    ) -> Result<Timestamp> {
        let mut tx = self.store.begin(customer).await?;
        let now = self.clock.now();
        for grant in tx.open_grants(customer).await? {
            if only.is_none_or(|id| *id == grant.id) {
                self.end_grant(&mut tx, grant, now).await?;
            }
        }
        tx.commit().await.map(|()| now)
    }

    /// Tokens need no visit: each hangs from the grant, and is checked against it on every use.
    pub(crate) async fn end_grant(&self, tx: &mut Tx, grant: Grant, now: Timestamp) -> Result<()> {
        let event = if grant.is_live(now) { Event::Disconnect } else { Event::Lapse };
        let grant = Grant { ended_at: Some(now), ..grant };
        tx.put_grant(&grant).await?;
        tx.record(&Entry::new(Actors::of(&self.rules, &grant), event, now)).await?;
        for operation in tx.open_operations(&grant.customer).await? {
            if *operation.grant() == grant.id {
                tx.apply(operation.withdraw(&self.rules, Withdrawal::Disconnect, now)).await?;
            }
        }
        Ok(())
    }

    /// "I lost my phone". Whoever has the phone may be signed in on it, so every browser is signed out too.
    pub(crate) async fn lose_phone(&self, login: &Login) -> Result<()> {
        let customer = &login.customer;
        let mut tx = self.store.begin(customer).await?;
        let now = self.clock.now();
        let credential_ids = tx.passkeys(customer).await?.into_iter().map(|key| key.credential.id).collect();
        let event = Event::KeysRemoved { credential_ids, login: login.clone() };
        tx.record(&Entry::new(Actors::Customer(customer.clone()), event, now)).await?;
        tx.remove_passkeys(customer).await?;
        tx.remove_app_keys(customer, now).await?;
        tx.end_visits(customer).await?;
        for operation in tx.open_operations(customer).await? {
            tx.apply(operation.withdraw(&self.rules, Withdrawal::LostPhone, now)).await?;
        }
        tx.commit().await?;
        // The keys are gone whether or not the bank hears, and the customer does not wait for it.
        let (gateway, customer) = (self.clone(), customer.clone());
        self.tasks.spawn(async move {
            if let Ok(permit) =
                gateway.store.admit(Notice::clear(&gateway.rules, &customer, Notice::PHONE_LOST, now)).await
            {
                drop(gateway.at_bank(permit).await);
            }
        });
        Ok(())
    }
}
