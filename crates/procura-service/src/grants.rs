//! A customer's grants, and taking authority away. Each change is one transaction, and holds on every node once it
//! has returned.

use std::cmp::Reverse;
use std::sync::Arc;

use jiff::Timestamp;
use procura_rules::agent::Agent;
use procura_rules::grant::{Epoch, Grant};
use procura_rules::limits::SpendingTotals;
use procura_rules::narrowing::Narrowing;
use procura_rules::operation::{Operation, Withdrawal};
use procura_rules::passkey::CustomerLogin;
use procura_rules::record::{Actors, CallKind, Event, Initiator, Record, RecordEntry};
use procura_rules::sign_in::{AccessChoices, SignIn};
use procura_rules::token::FamilyEnd;
use procura_rules::{CustomerId, FamilyId, GrantId};
use procura_store::{Store, Tx};

use crate::agents::RegistryCache;
use crate::clock::Clock;
use crate::error::ServiceError;

/// Reads and ends the grants that customers have given their agents.
pub struct Grants {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) registry: Arc<RegistryCache>,
}

/// When the last of these grants expires, if any of them is live.
pub(crate) fn last_expiry(grants: &[Grant], now: Timestamp) -> Option<Timestamp> {
    grants.iter().filter(|grant| grant.is_live(now)).map(|grant| grant.expires_at).max()
}

impl Grants {
    /// One of this customer's grants, with its epoch. To anybody but its customer, a grant does not exist.
    pub async fn own(
        &self,
        customer: &CustomerId,
        id: &GrantId,
    ) -> Result<Option<(Grant, Epoch)>, ServiceError> {
        Ok(self.store.read().await?.grant(id).await?.filter(|(grant, _)| grant.customer == *customer))
    }

    /// The customer's grants that nobody has ended. Some of them may have expired.
    pub async fn open(&self, customer: &CustomerId) -> Result<Vec<Grant>, ServiceError> {
        Ok(self.store.read().await?.open_grants(customer).await?)
    }

    /// Up to `limit` of the customer's grants that have ended, the latest first.
    pub async fn ended(&self, customer: &CustomerId, limit: u32) -> Result<Vec<Grant>, ServiceError> {
        Ok(self.store.read().await?.ended_grants(customer, limit).await?)
    }

    /// Up to `limit` of the customer's grants that have ended or expired, after the latest `skipped`, and how many they
    /// have in all. The store sorts ended grants by when they were closed, so one that had expired before that counts
    /// from its closing too.
    pub async fn past(
        &self,
        customer: &CustomerId,
        skipped: usize,
        limit: usize,
    ) -> Result<(Vec<Grant>, usize), ServiceError> {
        let now = self.clock.now();
        let mut store = self.store.read().await?;
        let mut grants = store.open_grants(customer).await?;
        grants.retain(|grant| !grant.is_live(now));
        let expired = grants.len();
        // Any number of the expired grants may come before the page, so it may begin that much earlier among the ended.
        let offset = skipped.saturating_sub(expired);
        let (ended, count) =
            store.page_of_ended_grants(customer, offset, limit.saturating_add(expired)).await?;
        grants.extend(ended);
        grants.sort_by_key(|grant| Reverse(grant.ended_at.unwrap_or(grant.expires_at).as_millisecond()));
        Ok((grants.into_iter().skip(skipped - offset).take(limit).collect(), expired + count))
    }

    /// The grant under which this agent acts for this customer now, if it is connected.
    pub async fn live(&self, customer: &CustomerId, agent: &Agent) -> Result<Option<Grant>, ServiceError> {
        let open = self.store.read().await?.open_grant(customer, agent).await?;
        Ok(open.filter(|grant| grant.is_live(self.clock.now())))
    }

    /// Up to `limit` of a grant's sign-ins whose tokens still work, the latest consent first.
    pub async fn sign_ins(&self, grant: &Grant, limit: u32) -> Result<Vec<SignIn>, ServiceError> {
        let now = self.clock.now();
        if !grant.is_live(now) {
            return Ok(Vec::new());
        }
        Ok(self.store.read().await?.sign_ins(&grant.id, limit, now).await?)
    }

    /// What the grant's agent, and all of the customer's agents together, have spent of their limits.
    pub async fn totals(&self, grant: &Grant) -> Result<SpendingTotals, ServiceError> {
        Ok(self.store.read().await?.totals(&grant.customer, &grant.agent, self.clock.now()).await?)
    }

    /// Up to `limit` records of calls on a grant, the latest first, from before record number `before`.
    pub async fn calls(
        &self,
        grant: &GrantId,
        kind: CallKind,
        before: i64,
        limit: u32,
    ) -> Result<Vec<Record>, ServiceError> {
        Ok(self.store.read().await?.calls(grant, kind, before, limit).await?)
    }

    /// The record number below which all calls on a grant were made before `time`. It is found by bisection, since a
    /// record's time is only in its body.
    pub async fn number_at(&self, grant: &GrantId, time: Timestamp) -> Result<i64, ServiceError> {
        let mut store = self.store.read().await?;
        let mut low = 0;
        let mut high = i64::MAX;
        let mut probe = high;
        while low < high {
            let latest = store.calls(grant, CallKind::Any, probe, 1).await?.pop();
            // A record whose body has been erased is older than any that has one.
            match latest.filter(|record| record.entry().ok().flatten().is_some_and(|entry| entry.at >= time))
            {
                Some(too_late) => high = too_late.number,
                None => low = probe,
            }
            probe = high - (high - low) / 2;
        }
        Ok(high)
    }

    /// Takes from one of the customer's live grants all but `kept`. The error is a sentence for the customer.
    pub async fn narrow(
        &self,
        login: &CustomerLogin,
        id: &GrantId,
        kept: &AccessChoices,
    ) -> Result<Result<(), String>, ServiceError> {
        let mut tx = self.store.begin_urgent(&login.customer).await?;
        let now = self.clock.now();
        let rules = self.registry.rules();
        let own =
            tx.grant(id).await?.filter(|(grant, _)| grant.customer == login.customer && grant.is_live(now));
        let Some((grant, _)) = own else { return Ok(Err("This agent is no longer connected.".to_owned())) };
        let terms = match Narrowing::of(&rules, &grant, kept) {
            Ok(Some(terms)) => terms,
            unchanged => return Ok(unchanged.map(drop)),
        };
        let grant = terms.applied_to(grant);
        tx.put_consent(&grant, now).await?;
        let event = Event::Narrowed { terms: Box::new(terms), login: login.clone() };
        tx.record(&RecordEntry::new(Actors::of(&rules, &grant, now), event, now))?;
        tx.commit().await?;
        Ok(Ok(()))
    }

    /// Ends one sign-in with its mandates and its waiting requests, and leaves the agent's other sign-ins as they are.
    /// False if the customer has no such sign-in.
    pub async fn end_sign_in(&self, customer: &CustomerId, id: FamilyId) -> Result<bool, ServiceError> {
        let mut tx = self.store.begin_urgent(customer).await?;
        let now = self.clock.now();
        let Some(sign_in) = tx.sign_in(&id).await? else { return Ok(false) };
        let own = tx.grant(&sign_in.family.grant).await?.filter(|(grant, _)| grant.customer == *customer);
        let Some((grant, _)) = own else { return Ok(false) };
        let reason = FamilyEnd::EndedByCustomer;
        // The agent may have ended it since the page was drawn, which leaves its mandates standing.
        if grant.is_live(now) && sign_in.family.ended != Some(reason) {
            tx.change_family(&grant, &id, |family| family.ended = Some(reason)).await?;
            let event = Event::SignOut { family: id, reason };
            tx.record(&RecordEntry::new(Actors::of(&self.registry.rules(), &grant, now), event, now))?;
            self.withdraw(&mut tx, customer, Withdrawal::EndSignIn, |it| it.belongs_to(&sign_in)).await?;
        }
        tx.commit().await?;
        Ok(true)
    }

    /// The agent's live grant from this customer. An expired one is ended here, so that its tokens do not work again
    /// under the next consent.
    pub(crate) async fn live_or_end_expired(
        &self,
        tx: &mut Tx,
        customer: &CustomerId,
        agent: &Agent,
        now: Timestamp,
    ) -> Result<Option<Grant>, ServiceError> {
        let mut live = tx.open_grant(customer, agent).await?;
        if let Some(lapsed) = live.take_if(|grant| !grant.is_live(now)) {
            // The customer's tokens for the bank's API stay, for the grant that is about to be made.
            self.close(tx, lapsed, &Initiator::Customer, now).await?;
        }
        Ok(live)
    }

    /// Ends one of the customer's grants, or all of them. Returns the moment at which they ended.
    pub async fn disconnect(
        &self,
        customer: &CustomerId,
        only: Option<&GrantId>,
        by: &Initiator,
    ) -> Result<Timestamp, ServiceError> {
        let mut tx = self.store.begin_urgent(customer).await?;
        let now = self.clock.now();
        for grant in tx.open_grants(customer).await? {
            if only.is_none_or(|id| *id == grant.id) {
                self.end_grant(&mut tx, grant, by, now).await?;
            }
        }
        tx.commit().await?;
        Ok(now)
    }

    /// For staff: ends the chosen among a customer's grants, and says how many were live. Whoever connected those
    /// agents could connect them again, so the customer's logins are revoked too.
    pub(crate) async fn end_grants(
        &self,
        tx: &mut Tx,
        customer: &CustomerId,
        by: &Initiator,
        is_chosen: impl Fn(&Grant) -> bool + Send,
    ) -> Result<usize, ServiceError> {
        let mut grants = tx.open_grants(customer).await?;
        let now = self.clock.now();
        grants.retain(is_chosen);
        let live = grants.iter().filter(|grant| grant.is_live(now)).count();
        for grant in grants {
            self.end_grant(tx, grant, by, now).await?;
        }
        self.revoke_logins(tx, customer).await?;
        Ok(live)
    }

    /// Signs every browser out. A session that is still open at the bank's login cannot sign one in again.
    pub(crate) async fn revoke_logins(&self, tx: &mut Tx, customer: &CustomerId) -> Result<(), ServiceError> {
        let mut history = tx.login_history(customer).await?;
        history.revoke(self.clock.now());
        tx.put_login_history(customer, &history)?;
        tx.end_browser_sessions(customer);
        Ok(())
    }

    /// Ends one grant in `tx`. The customer's own tokens for the bank's API go with their last live grant.
    pub(crate) async fn end_grant(
        &self,
        tx: &mut Tx,
        grant: Grant,
        by: &Initiator,
        now: Timestamp,
    ) -> Result<(), ServiceError> {
        let customer = grant.customer.clone();
        self.close(tx, grant, by, now).await?;
        match last_expiry(&tx.open_grants(&customer).await?, now) {
            Some(until) => tx.keep_customer_tokens(&customer, until, now)?,
            None => tx.remove_customer_tokens(&customer)?,
        }
        Ok(())
    }

    /// The agent's tokens need not be touched, since each is checked against the grant on every use.
    async fn close(
        &self,
        tx: &mut Tx,
        grant: Grant,
        by: &Initiator,
        now: Timestamp,
    ) -> Result<(), ServiceError> {
        let event = if grant.is_live(now) { Event::Disconnect { by: by.clone() } } else { Event::Lapse };
        let grant = Grant { ended_at: Some(now), ..grant };
        let rules = self.registry.rules();
        tx.put_grant(&grant)?;
        tx.record(&RecordEntry::new(Actors::of(&rules, &grant, now), event, now))?;
        for id in tx.open_conversations(&grant.id).await? {
            let Some(mut update) = tx.conversation_update(&rules, &id, now).await? else { continue };
            update.close();
            tx.put_conversation_update(&rules, &update, &update.records_of(&Initiator::Gateway, now))?;
        }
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
    ) -> Result<(), ServiceError> {
        let open = tx.open_operations(customer).await?;
        for step in Operation::withdraw_chosen(&self.registry.rules(), open, why, is_chosen, self.clock.now())
        {
            tx.apply(step)?;
        }
        Ok(())
    }
}
