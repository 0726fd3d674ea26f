//! Disputes and legal holds.

use std::collections::BTreeSet;

use jiff::Timestamp;
use procura_rules::dispute::{Dispute, Hold};
use procura_rules::record::{Chain, Event, Who};
use procura_rules::regulation_e::Circumstances;
use procura_rules::staff::Deed;
use procura_rules::{CustomerId, DisputeId, OperationId};
use procura_store::Tx;

use super::{Office, OfficeError, Result};

impl Office {
    /// Records the customer's notice. That ends the authority of each agent concerned, so they are turned off.
    pub async fn open_dispute(
        &self,
        who: &Who,
        operations: &BTreeSet<OperationId>,
        notified: Option<Timestamp>,
        circumstances: Circumstances,
    ) -> Result<Dispute> {
        let chosen = self.chosen(operations).await?;
        let mut tx = self.store.begin_shared(Some(&chosen.customer)).await?;
        let now = self.clock.now();
        let dispute = Dispute::open(&chosen, notified.unwrap_or(now), circumstances, now)?;
        for earlier in tx.disputes(&chosen.customer).await? {
            if earlier.closed_at.is_none() && dispute.replaces(&earlier) {
                close(&mut tx, who, earlier, now).await?;
            }
        }
        tx.put_dispute(&dispute).await?;
        let deed = Deed::OpenedDispute { dispute: dispute.id.clone(), customer: dispute.customer.clone() };
        tx.record(&who.journal(deed, now)).await?;
        let grants = tx.grants(&chosen.customer).await?;
        let agents: BTreeSet<_> = grants
            .iter()
            .filter(|grant| chosen.grants.contains(&grant.id))
            .map(|grant| grant.agent.key())
            .collect();
        // The agent may have been connected again since, under a later grant.
        for grant in grants.into_iter().filter(|grant| agents.contains(&grant.agent.key())) {
            let notice = Event::Notice(Box::new(dispute.clone()));
            tx.record(&who.did(notice, Chain::Grant(grant.id.clone()), Some(&chosen.customer), now)).await?;
            if grant.ended_at.is_none() {
                self.end_grant(&mut tx, grant, who, now).await?;
            }
        }
        tx.commit().await?;
        Ok(dispute)
    }

    pub async fn dispute(&self, id: &DisputeId) -> Result<Dispute> {
        self.store
            .read()
            .await?
            .dispute(id)
            .await?
            .ok_or_else(|| OfficeError::NotFound(format!("There is no dispute {id}.")))
    }

    pub async fn close_dispute(&self, who: &Who, id: &DisputeId) -> Result<()> {
        let customer = self.dispute(id).await?.customer;
        let mut tx = self.store.begin_shared(Some(&customer)).await?;
        let open = tx.dispute(id).await?.filter(|dispute| dispute.closed_at.is_none());
        let (open, now) =
            (open.ok_or_else(|| OfficeError::Refused(format!("{id} is closed already.")))?, self.clock.now());
        close(&mut tx, who, open, now).await?;
        Ok(tx.commit().await?)
    }

    /// A hold is recorded apart from the customer's own chains, which they can download.
    pub async fn hold(&self, who: &Who, customer: &CustomerId, reason: &str) -> Result<()> {
        self.chains_of(customer).await?;
        let hold = Hold {
            customer: customer.clone(),
            reason: procura_rules::staff::reason(reason)?,
            since: self.clock.now(),
        };
        let mut tx = self.store.begin_shared(Some(customer)).await?;
        if !tx.add_hold(&hold).await? {
            return Err(OfficeError::Refused("This customer's records are on hold already.".to_owned()));
        }
        tx.record(&who.did(Event::Hold(hold), Chain::Staff, None, self.clock.now())).await?;
        Ok(tx.commit().await?)
    }

    pub async fn release(&self, who: &Who, customer: &CustomerId) -> Result<()> {
        let mut tx = self.store.begin_shared(Some(customer)).await?;
        if !tx.remove_hold(customer).await? {
            return Err(OfficeError::NotFound("There is no hold on this customer's records.".to_owned()));
        }
        let released = Event::HoldReleased { customer: customer.clone() };
        tx.record(&who.did(released, Chain::Staff, None, self.clock.now())).await?;
        Ok(tx.commit().await?)
    }
}

async fn close(tx: &mut Tx, who: &Who, dispute: Dispute, now: Timestamp) -> Result<()> {
    let (closed, customer) = (Event::DisputeClosed { dispute: dispute.id.clone() }, &dispute.customer);
    tx.record(&who.did(closed, Chain::Customer(customer.clone()), Some(customer), now)).await?;
    tx.record(
        &who.journal(Deed::ClosedDispute { dispute: dispute.id.clone(), customer: customer.clone() }, now),
    )
    .await?;
    Ok(tx.put_dispute(&Dispute { closed_at: Some(now), ..dispute }).await?)
}
