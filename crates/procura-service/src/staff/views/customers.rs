//! A customer, and their grants and operations.

use jiff::Timestamp;
use procura_rules::dispute::{Dispute, LegalHold};
use procura_rules::grant::Grant;
use procura_rules::operation::TermLine;
use procura_rules::record::{Chain, Event, Initiator, RecordClass, RecordEntry, RecordKind};
use procura_rules::{CustomerId, GrantId, OperationId};
use procura_store::Connection;
use serde::Serialize;

use super::disputes::DisputeRow;
use super::timeline::{Timeline, TimelineEntry};
use super::{GrantRow, OperationRow, ROWS, StaffViews};
use crate::error::StaffError;
use crate::records::read;

#[derive(Debug, Serialize)]
pub struct CustomerDetails {
    pub id: CustomerId,
    pub grants: Vec<GrantRow>,
    pub operations: Vec<OperationRow>,
    pub disputes: Vec<DisputeRow>,
    pub hold: Option<LegalHold>,
    /// When each passkey or app key was added.
    pub keys: Vec<Timestamp>,
    /// Of their own chain: keys, exports and erasures.
    pub timeline: Timeline,
}

#[derive(Debug, Serialize)]
pub struct GrantDetails {
    #[serde(flatten)]
    pub row: GrantRow,
    pub terms: Grant,
    /// The one session that the timeline is of, if it is of one.
    pub session: Option<String>,
    pub timeline: Timeline,
}

#[derive(Debug, Serialize)]
pub struct OperationDetails {
    #[serde(flatten)]
    pub row: OperationRow,
    pub lines: Vec<TermLine>,
    /// The one that it is in, if any.
    pub disputes: Vec<DisputeRow>,
    pub timeline: Timeline,
}

impl StaffViews {
    pub async fn customer_details(
        &self,
        who: &Initiator,
        id: CustomerId,
        before: Option<i64>,
    ) -> Result<CustomerDetails, StaffError> {
        self.records.chains_of(&id).await?;
        self.viewed(who, &id).await?;
        let timeline =
            self.timeline(&Chain::Customer(id.clone()), before, |entry| entry.event != Event::Viewed).await?;
        let mut store = self.store.read().await?;
        let operations = self.latest_operation_rows(&mut store, &id).await?;
        let mut keys: Vec<_> = store.passkeys(&id).await?.iter().map(|key| key.added_at).collect();
        keys.extend(store.app_keys(&id).await?.iter().map(|key| key.added_at));
        let grants = store.grants(&id).await?;
        let grants = grants.iter().rev().take(ROWS as usize).map(|grant| self.grant_row(grant)).collect();
        let hold = store.legal_hold(&id).await?;
        let disputes = self.customers_disputes(&mut store, &id, |_| true).await?;
        Ok(CustomerDetails { grants, operations, disputes, hold, keys, timeline, id })
    }

    /// Newest first.
    pub(super) async fn latest_operation_rows(
        &self,
        store: &mut Connection,
        customer: &CustomerId,
    ) -> Result<Vec<OperationRow>, StaffError> {
        let mut rows = Vec::new();
        for grant in store.grants(customer).await?.iter().rev().take(ROWS as usize) {
            rows.extend(self.operation_rows(&store.latest_operations(&grant.id, ROWS).await?));
        }
        rows.sort_by_key(|row| std::cmp::Reverse(row.asked_at));
        rows.truncate(ROWS as usize);
        Ok(rows)
    }

    pub async fn grant_details(
        &self,
        who: &Initiator,
        id: GrantId,
        session: Option<String>,
        before: Option<i64>,
    ) -> Result<GrantDetails, StaffError> {
        let found = self.store.read().await?.grant(&id).await?;
        let (terms, _) = found.ok_or_else(|| {
            StaffError::NotFound(format!("There is no grant {id}, or its records have been erased."))
        })?;
        self.viewed(who, &terms.customer).await?;
        let is_wanted = |entry: &RecordEntry| {
            session.is_none() || entry.session.as_ref().map(|own| &own.sid) == session.as_ref()
        };
        let timeline = self.timeline(&Chain::Grant(id), before, is_wanted).await?;
        Ok(GrantDetails { row: self.grant_row(&terms), terms, session, timeline })
    }

    pub async fn operation_details(
        &self,
        who: &Initiator,
        id: &OperationId,
    ) -> Result<OperationDetails, StaffError> {
        let operation = self.records.operation(id).await?;
        self.viewed(who, operation.customer()).await?;
        let chain = Chain::Grant(operation.grant().clone());
        let mut entries = Vec::new();
        let mut pages =
            self.records.pages(&chain, &[RecordClass::Operation, RecordClass::Authority], i64::MAX);
        let mut previous = None;
        while let Some(records) = pages.next().await? {
            for record in &records {
                let own = read(&chain, record)?.filter(|entry| entry.event.operation().as_ref() == Some(id));
                entries.extend(own.and_then(|entry| TimelineEntry::of(record.number, entry, previous)));
                previous = RecordKind::parse(&record.kind);
            }
        }
        entries.reverse();
        let lines = operation.revision().terms.lines.clone();
        let mut store = self.store.read().await?;
        let is_over_it = |dispute: &Dispute| dispute.operations.contains(id);
        Ok(OperationDetails {
            disputes: self.customers_disputes(&mut store, operation.customer(), is_over_it).await?,
            row: self.operation_row(&operation),
            lines,
            timeline: Timeline { entries, older: None },
        })
    }
}
