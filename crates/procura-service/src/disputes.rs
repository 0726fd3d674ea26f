//! Disputes: a customer's notice that operations were not authorized, from its opening to its close.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use procura_rules::dispute::{
    Correction, CustomerDisputes, CustomerReport, Dispute, DisputeCase, DisputeError, DisputeStep,
    DisputedOperations,
};
use procura_rules::grant::{Grant, of_the_same_agents};
use procura_rules::operation::Operation;
use procura_rules::record::{Actors, Chain, Event, Initiator, RecordEntry};
use procura_rules::regulation_e::Circumstances;
use procura_rules::staff::{self, StaffAction};
use procura_rules::{CustomerId, DisputeId, GrantId, OperationId};
use procura_store::{Connection, Store, Tx};

use crate::agents::RegistryCache;
use crate::clock::Clock;
use crate::error::StaffError;
use crate::grants::Grants;
use crate::records::Records;

/// Opens, corrects, decides and closes disputes.
pub struct Disputes {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) registry: Arc<RegistryCache>,
    pub(crate) records: Arc<Records>,
    pub(crate) grants: Arc<Grants>,
}

impl Disputes {
    /// Records the customer's notice. That ends the authority of each agent concerned, so they are turned off.
    /// Where an earlier notice already binds one of these operations, they are added to that dispute.
    pub async fn open(
        &self,
        who: &Initiator,
        operations: &BTreeSet<OperationId>,
        notified: Option<Timestamp>,
        circumstances: Circumstances,
    ) -> Result<Dispute, StaffError> {
        let chosen = self.records.chosen(operations).await?;
        let now = self.clock.now();
        let notice = Dispute::open(&chosen, notified.unwrap_or(now), circumstances, now)?;
        notice.check_days(&self.registry.rules().time_zone, now)?;
        self.record_notice(who, &chosen, notice, None).await
    }

    /// Records a customer's own notice of one of their payments, as [`Self::open`] does. Nothing changes if it took no
    /// money, or is in a dispute already.
    pub async fn report(&self, payment: &Operation, words: &str) -> Result<(), StaffError> {
        let now = self.clock.now();
        let Some(report) = CustomerReport::of(payment, words, now) else { return Ok(()) };
        let chosen = DisputedOperations::of(std::slice::from_ref(payment))?;
        let notice =
            Dispute { reports: vec![report], ..Dispute::open(&chosen, now, Circumstances::default(), now)? };
        self.record_notice(&Initiator::Customer, &chosen, notice, None).await.map(drop)
    }

    /// The operations in a customer's disputes that the bank has yet to decide.
    pub async fn being_disputed(&self, customer: &CustomerId) -> Result<BTreeSet<OperationId>, StaffError> {
        let rows = self.store.read().await?.disputes(customer).await?;
        let undecided = rows.iter().flat_map(|row| row.operations.iter().filter(|id| row.is_undecided(id)));
        Ok(undecided.cloned().collect())
    }

    /// The dispute that an operation is in, as it now stands.
    pub async fn over(&self, operation: &Operation) -> Result<Option<Dispute>, StaffError> {
        let disputes = disputes_of(&mut self.store.read().await?, operation.customer()).await?;
        Ok(disputes.covering(operation.id()).map(|case| case.dispute.clone()))
    }

    /// Adds operations to this dispute, and turns their agents off. Unlike [`Self::open`], it refuses to merge two
    /// disputes.
    pub(crate) async fn add_operations(
        &self,
        who: &Initiator,
        id: &DisputeId,
        operations: &BTreeSet<OperationId>,
    ) -> Result<Dispute, StaffError> {
        let chosen = self.records.chosen(operations).await?;
        if self.stored_dispute(id).await?.customer != chosen.customer {
            return Err(DisputeError::SeveralCustomers.into());
        }
        let now = self.clock.now();
        let notice = Dispute::open(&chosen, now, Circumstances::default(), now)?;
        self.record_notice(who, &chosen, notice, Some(id)).await
    }

    /// Stores a notice as a new dispute, or as part of one that already covers these agents, and disconnects the
    /// agents.
    async fn record_notice(
        &self,
        who: &Initiator,
        chosen: &DisputedOperations,
        notice: Dispute,
        into: Option<&DisputeId>,
    ) -> Result<Dispute, StaffError> {
        let mut tx = self.store.begin_shared(Some(&chosen.customer)).await?;
        let now = self.clock.now();
        let disputes = disputes_of(&mut tx, &chosen.customer).await?;
        let reported = notice.reports.first().map(|report| report.operation.clone());
        // A second tap, or a report of what staff have decided already, must not open the dispute again.
        if let Some(case) = reported.as_ref().and_then(|operation| disputes.covering(operation)) {
            return Ok(case.dispute.clone());
        }
        let grants = tx.grants(&chosen.customer).await?;
        let binding = grants.iter().filter(|grant| chosen.grants.contains(&grant.id)).filter_map(|grant| {
            disputes.binding(grant, |case| of_the_same_agents(&grants, &case.grants).contains(&grant.id))
        });
        let named = into.and_then(|id| disputes.by_id(id));
        let related: BTreeMap<_, _> = binding.chain(named).map(|case| (&case.dispute.id, case)).collect();
        if let Some(other) = named.and_then(|named| related.keys().find(|id| ***id != named.dispute.id)) {
            return Err(DisputeError::BoundByAnother((*other).clone()).into());
        }
        let notice = disputes.carry_over(chosen, notice);

        let customer = chosen.customer.clone();
        let (case, staff_action) = match related.into_values().cloned().reduce(DisputeCase::join) {
            Some(earlier) => {
                let staff_action =
                    StaffAction::AddedToDispute { dispute: earlier.dispute.id.clone(), customer };
                let dispute = earlier.dispute.with_notice(notice)?;
                (DisputeCase { dispute, grants: &earlier.grants | &chosen.grants }, staff_action)
            }
            None => {
                let staff_action = StaffAction::OpenedDispute { dispute: notice.id.clone(), customer };
                (DisputeCase { dispute: notice, grants: chosen.grants.clone() }, staff_action)
            }
        };
        tx.record(&match reported {
            Some(operation) => {
                let event = Event::Reported { dispute: case.dispute.id.clone(), operation };
                RecordEntry::new(Actors::Customer(chosen.customer.clone()), event, now)
            }
            None => who.record_of_staff_action(staff_action, now),
        })?;
        let dispute = put_case(&mut tx, who, case, &grants, now).await?;
        // The agent may have been connected again since, under a later grant.
        let to_end = of_the_same_agents(&grants, &chosen.grants);
        for grant in grants {
            if grant.ended_at.is_none() && to_end.contains(&grant.id) {
                self.grants.end_grant(&mut tx, grant, who, now).await?;
            }
        }
        tx.commit().await?;
        Ok(dispute)
    }

    /// Corrects a dispute's facts. The reason may be anything that staff typed, so it is recorded only in the staff's
    /// chain.
    pub(crate) async fn correct(
        &self,
        who: &Initiator,
        correction: &Correction,
    ) -> Result<Dispute, StaffError> {
        let reason = staff::reason(&correction.reason)?;
        let customer = self.stored_dispute(&correction.dispute).await?.customer;
        let mut tx = self.store.begin_shared(Some(&customer)).await?;
        let now = self.clock.now();
        let before = case_to_change(&mut tx, &customer, &correction.dispute).await?;
        let mut dispute = correction.apply(&before.dispute, now)?;
        dispute.check_days(&self.registry.rules().time_zone, now)?;
        let grants = tx.grants(&customer).await?;
        // `put_case` takes the grants that are still disputed out of this set again.
        dispute.released.extend(of_the_same_agents(&grants, &before.grants));
        let still_disputed = grants_of(&mut tx, &dispute.operations).await?.into_values().collect();
        let staff_action = StaffAction::CorrectedDispute { dispute: dispute.id.clone(), customer, reason };
        tx.record(&who.record_of_staff_action(staff_action, now))?;
        let corrected = before.corrected(dispute, still_disputed, &grants);
        let dispute = put_case(&mut tx, who, corrected, &grants, now).await?;
        tx.commit().await?;
        Ok(dispute)
    }

    /// Records a provisional credit or a decision, or reopens a dispute. As with a correction, the reason is recorded
    /// only in the staff's chain.
    pub(crate) async fn record_step(
        &self,
        who: &Initiator,
        id: &DisputeId,
        step: DisputeStep,
        reason: Option<&str>,
    ) -> Result<Dispute, StaffError> {
        let reason = reason.map(staff::reason).transpose()?;
        let customer = self.stored_dispute(id).await?.customer;
        let mut tx = self.store.begin_shared(Some(&customer)).await?;
        let now = self.clock.now();
        let before = case_to_change(&mut tx, &customer, id).await?;
        let dispute = before.dispute.after(step)?;
        // Only an open dispute keeps its records from being erased, and a step is recorded beside them.
        if before.grants.is_empty() {
            return Err("The records of this dispute's operations have been erased.".into());
        }
        dispute.check_days(&self.registry.rules().time_zone, now)?;
        let grants = tx.grants(&customer).await?;
        let staff_action = StaffAction::ProgressedDispute { dispute: id.clone(), customer, step, reason };
        tx.record(&who.record_of_staff_action(staff_action, now))?;
        let dispute =
            put_case(&mut tx, who, DisputeCase { dispute, grants: before.grants }, &grants, now).await?;
        tx.commit().await?;
        Ok(dispute)
    }

    /// A dispute as it now stands. For one that has become part of another, this is that other.
    pub async fn find(&self, id: &DisputeId) -> Result<Dispute, StaffError> {
        let customer = self.stored_dispute(id).await?.customer;
        let disputes = disputes_of(&mut self.store.read().await?, &customer).await?;
        disputes.by_id(id).map(|case| case.dispute.clone()).ok_or_else(|| no_such_dispute(id))
    }

    async fn stored_dispute(&self, id: &DisputeId) -> Result<Dispute, StaffError> {
        self.store.read().await?.dispute(id).await?.ok_or_else(|| no_such_dispute(id))
    }

    /// Closes a dispute, with any that have become part of it.
    pub async fn close(&self, who: &Initiator, id: &DisputeId) -> Result<(), StaffError> {
        let customer = self.stored_dispute(id).await?.customer;
        let mut tx = self.store.begin_shared(Some(&customer)).await?;
        let dispute = case_to_change(&mut tx, &customer, id).await?.dispute;
        if dispute.closed_at.is_some() {
            return Err(StaffError::Refused(format!("{id} is closed already.")));
        }
        for row in tx.disputes(&customer).await? {
            if row.closed_at.is_none() && dispute.includes(&row.id) {
                close_row(&mut tx, who, row, &dispute.id, self.clock.now()).await?;
            }
        }
        Ok(tx.commit().await?)
    }
}

fn no_such_dispute(id: &DisputeId) -> StaffError {
    StaffError::NotFound(format!("There is no dispute {id}."))
}

/// A customer's disputes as they now stand, open or closed.
pub(crate) async fn disputes_of(
    store: &mut Connection,
    customer: &CustomerId,
) -> Result<CustomerDisputes, StaffError> {
    let rows = store.disputes(customer).await?;
    let operations = rows.iter().flat_map(|row| row.operations.clone()).collect();
    let grants = grants_of(store, &operations).await?;
    Ok(CustomerDisputes::from_rows(rows, |operation| grants.get(operation).cloned()))
}

/// The grant of each of these operations that has not been erased.
async fn grants_of(
    store: &mut Connection,
    operations: &BTreeSet<OperationId>,
) -> Result<BTreeMap<OperationId, GrantId>, StaffError> {
    let mut grants = BTreeMap::new();
    for id in operations {
        grants.extend(store.operation(id).await?.map(|operation| (id.clone(), operation.grant().clone())));
    }
    Ok(grants)
}

/// The dispute with exactly this id. One that has become part of another is refused, since staff may not know what else
/// they would change.
async fn case_to_change(
    store: &mut Connection,
    customer: &CustomerId,
    id: &DisputeId,
) -> Result<DisputeCase, StaffError> {
    let disputes = disputes_of(store, customer).await?;
    let case = disputes.by_id(id).ok_or_else(|| no_such_dispute(id))?;
    if case.dispute.id != *id {
        return Err(StaffError::Refused(format!(
            "{id} has become part of {}. Name that one.",
            case.dispute.id
        )));
    }
    Ok(case.clone())
}

/// Stores a dispute, closes those that it has absorbed, and records it in every chain that it has ever concerned. So
/// a package of any one of those grants has its latest form.
async fn put_case(
    tx: &mut Tx,
    who: &Initiator,
    case: DisputeCase,
    grants: &[Grant],
    now: Timestamp,
) -> Result<Dispute, StaffError> {
    let concerned = of_the_same_agents(grants, &case.grants);
    let dispute = Dispute { released: &case.dispute.released - &concerned, ..case.dispute };
    for row in tx.disputes(&dispute.customer).await? {
        if row.closed_at.is_none() && dispute.absorbed.contains(&row.id) {
            close_row(tx, who, row, &dispute.id, now).await?;
        }
    }
    tx.put_dispute(&dispute)?;
    for grant in grants {
        if concerned.contains(&grant.id) || dispute.released.contains(&grant.id) {
            let notice = Event::Notice(Box::new(dispute.clone()));
            tx.record(&who.record_of(notice, Chain::Grant(grant.id.clone()), Some(&dispute.customer), now))?;
        }
    }
    Ok(dispute)
}

/// Closes one stored dispute. `case` is its own id, or that of the dispute that it has become part of.
async fn close_row(
    tx: &mut Tx,
    who: &Initiator,
    row: Dispute,
    case: &DisputeId,
    now: Timestamp,
) -> Result<(), StaffError> {
    let customer = &row.customer;
    let absorbed_by = (*case != row.id).then(|| case.clone());
    let closed = Event::DisputeClosed { dispute: row.id.clone(), absorbed_by };
    tx.record(&who.record_of(closed, Chain::Customer(customer.clone()), Some(customer), now))?;
    let staff_action = StaffAction::ClosedDispute { dispute: row.id.clone(), customer: customer.clone() };
    tx.record(&who.record_of_staff_action(staff_action, now))?;
    Ok(tx.put_dispute(&Dispute { closed_at: Some(now), ..row })?)
}

/// The operations of a dispute that have not been erased, oldest first.
pub(crate) async fn disputed(
    store: &mut Connection,
    dispute: &Dispute,
) -> Result<Vec<Operation>, StaffError> {
    let mut operations = Vec::new();
    for id in &dispute.operations {
        operations.extend(store.operation(id).await?);
    }
    operations.sort_by_key(Operation::created_at);
    Ok(operations)
}
