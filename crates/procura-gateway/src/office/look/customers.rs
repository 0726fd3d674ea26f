//! A customer, and their grants and operations.

use jiff::Timestamp;
use procura_rules::dispute::Hold;
use procura_rules::grant::Grant;
use procura_rules::operation::Line;
use procura_rules::record::{Chain, Class, Entry, Event, Who};
use procura_rules::{CustomerId, GrantId, OperationId};
use serde::Serialize;

use super::timeline::Moment;
use super::{DisputeRow, GrantRow, OperationRow, ROWS, Timeline};
use crate::office::{Office, OfficeError, Result, read};

#[derive(Debug, Serialize)]
pub struct CustomerFile {
    pub id: CustomerId,
    pub grants: Vec<GrantRow>,
    pub operations: Vec<OperationRow>,
    pub disputes: Vec<DisputeRow>,
    pub hold: Option<Hold>,
    /// When each passkey or app key was added.
    pub keys: Vec<Timestamp>,
    /// Of their own chain: keys, exports and erasures.
    pub timeline: Timeline,
}

#[derive(Debug, Serialize)]
pub struct GrantFile {
    #[serde(flatten)]
    pub row: GrantRow,
    pub terms: Grant,
    /// The one session that the timeline is of, if it is of one.
    pub session: Option<String>,
    pub timeline: Timeline,
}

#[derive(Debug, Serialize)]
pub struct OperationFile {
    #[serde(flatten)]
    pub row: OperationRow,
    pub lines: Vec<Line>,
    /// Those that it is in.
    pub disputes: Vec<DisputeRow>,
    pub timeline: Timeline,
}

impl Office {
    pub async fn customer_file(
        &self,
        who: &Who,
        id: CustomerId,
        before: Option<i64>,
    ) -> Result<CustomerFile> {
        self.chains_of(&id).await?;
        self.viewed(who, &id).await?;
        let timeline =
            self.timeline(&Chain::Customer(id.clone()), before, |entry| entry.event != Event::Viewed).await?;
        let mut store = self.store.read().await?;
        let (grants, mut operations): (Vec<_>, _) =
            (store.grants(&id).await?.into_iter().rev().take(ROWS as usize).collect(), Vec::new());
        for grant in &grants {
            operations.extend(self.operation_rows(&store.latest_operations(&grant.id, ROWS).await?));
        }
        operations.sort_by_key(|row| std::cmp::Reverse(row.asked_at));
        operations.truncate(ROWS as usize);
        let mut keys: Vec<_> = store.passkeys(&id).await?.iter().map(|key| key.added_at).collect();
        keys.extend(store.app_keys(&id).await?.iter().map(|key| key.added_at));
        let grants = grants.iter().map(|grant| self.grant_row(grant)).collect();
        let (disputes, hold) = (store.disputes(&id).await?, store.hold(&id).await?);
        let disputes = self.dispute_rows(&mut store, disputes).await?;
        Ok(CustomerFile { grants, operations, disputes, hold, keys, timeline, id })
    }

    pub async fn grant_file(
        &self,
        who: &Who,
        id: GrantId,
        session: Option<String>,
        before: Option<i64>,
    ) -> Result<GrantFile> {
        let found = self.store.read().await?.grant(&id).await?;
        let (terms, _) = found.ok_or_else(|| {
            OfficeError::NotFound(format!("There is no grant {id}, or its records have been erased."))
        })?;
        self.viewed(who, &terms.customer).await?;
        let is_wanted = |entry: &Entry| {
            session.is_none() || entry.session.as_ref().map(|own| &own.sid) == session.as_ref()
        };
        let timeline = self.timeline(&Chain::Grant(id), before, is_wanted).await?;
        Ok(GrantFile { row: self.grant_row(&terms), terms, session, timeline })
    }

    pub async fn operation_file(&self, who: &Who, id: &OperationId) -> Result<OperationFile> {
        let operation = self.operation(id).await?;
        self.viewed(who, operation.customer()).await?;
        let (chain, mut moments) = (Chain::Grant(operation.grant().clone()), Vec::new());
        let mut pages = self.pages(&chain, &[Class::Operation, Class::Authority], i64::MAX);
        while let Some(records) = pages.next().await? {
            for record in &records {
                let own = read(&chain, record)?.filter(|entry| entry.event.operation().as_ref() == Some(id));
                moments.extend(own.and_then(|entry| Moment::of(record.number, entry)));
            }
        }
        moments.reverse();
        let lines = operation.revision().terms.lines.clone();
        let mut store = self.store.read().await?;
        let mut disputes = store.disputes(operation.customer()).await?;
        disputes.retain(|dispute| dispute.operations.contains(id));
        Ok(OperationFile {
            disputes: self.dispute_rows(&mut store, disputes).await?,
            row: self.operation_row(&operation),
            lines,
            timeline: Timeline { moments, older: None },
        })
    }
}
