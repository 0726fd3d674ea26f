//! A customer, and their grants and operations.

use jiff::Timestamp;
use procura_rules::dispute::{Dispute, LegalHold};
use procura_rules::grant::Grant;
use procura_rules::operation::TermLine;
use procura_rules::record::{Chain, Event, Initiator, RecordEntry, RecordKind};
use procura_rules::{CustomerId, GrantId, OperationId};
use procura_store::Connection;
use serde::Serialize;

use super::disputes::DisputeRow;
use super::timeline::{Timeline, TimelineRow};
use super::{GrantRow, MAX_ROWS, OperationRow, StaffViews};
use crate::error::StaffError;
use crate::records::{RecordFilter, read};

/// All that staff see of one customer.
#[derive(Debug, Serialize)]
pub struct CustomerDetails {
    /// The customer's id.
    pub id: CustomerId,
    /// Their grants, newest first.
    pub grants: Vec<GrantRow>,
    /// Their latest operations, newest first.
    pub operations: Vec<OperationRow>,
    /// Their disputes, newest first.
    pub disputes: Vec<DisputeRow>,
    /// The legal hold on their records, if there is one.
    pub hold: Option<LegalHold>,
    /// When each passkey or app key was added.
    pub keys: Vec<Timestamp>,
    /// The customer's own chain of records, which has their keys, exports and erasures.
    pub timeline: Timeline,
}

/// All that staff see of one grant.
#[derive(Debug, Serialize)]
pub struct GrantDetails {
    /// The grant's summary.
    #[serde(flatten)]
    pub row: GrantRow,
    /// What the customer allowed.
    pub terms: Grant,
    /// The PAP session that the timeline is limited to, if any.
    pub session: Option<String>,
    /// What has happened under the grant.
    pub timeline: Timeline,
}

/// All that staff see of one operation.
#[derive(Debug, Serialize)]
pub struct OperationDetails {
    /// The operation's summary.
    #[serde(flatten)]
    pub row: OperationRow,
    /// Its terms, as the customer saw them.
    pub lines: Vec<TermLine>,
    /// The dispute that it is in, if any.
    pub disputes: Vec<DisputeRow>,
    /// What has happened to it.
    pub timeline: Timeline,
}

impl StaffViews {
    /// Records the access, and describes a customer. The timeline starts below record number `before`.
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
        let grants = grants.iter().rev().take(MAX_ROWS as usize).map(|grant| self.grant_row(grant)).collect();
        let hold = store.legal_hold(&id).await?;
        let disputes = self.customers_disputes(&mut store, &id, |_| true).await?;
        Ok(CustomerDetails { grants, operations, disputes, hold, keys, timeline, id })
    }

    /// A customer's latest operations across their grants, newest first.
    pub(super) async fn latest_operation_rows(
        &self,
        store: &mut Connection,
        customer: &CustomerId,
    ) -> Result<Vec<OperationRow>, StaffError> {
        let mut rows = Vec::new();
        for grant in store.grants(customer).await?.iter().rev().take(MAX_ROWS as usize) {
            rows.extend(self.operation_rows(&store.latest_operations(&grant.id, MAX_ROWS).await?));
        }
        rows.sort_by_key(|row| std::cmp::Reverse(row.asked_at));
        rows.truncate(MAX_ROWS as usize);
        Ok(rows)
    }

    /// Records the access, and describes a grant. The timeline starts below record number `before`.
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

    /// Records the access, and describes an operation.
    pub async fn operation_details(
        &self,
        who: &Initiator,
        id: &OperationId,
    ) -> Result<OperationDetails, StaffError> {
        let operation = self.records.operation(id).await?;
        self.viewed(who, operation.customer()).await?;
        let chain = Chain::Grant(operation.grant().clone());
        let mut entries = Vec::new();
        let mut pages = self.records.pages(&chain, RecordFilter::Core, i64::MAX);
        let mut previous = None;
        while let Some(records) = pages.next().await? {
            for record in &records {
                // Parsing every record of a grant with thousands of payments would take most of the time.
                let names_it = record.body.as_ref().is_some_and(|body| body.text.contains(id.as_str()));
                let entry = if names_it { read(&chain, record)? } else { None };
                let own = entry.filter(|entry| entry.event.operation().as_ref() == Some(id));
                entries.extend(own.and_then(|entry| TimelineRow::of(record.number, entry, previous)));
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
