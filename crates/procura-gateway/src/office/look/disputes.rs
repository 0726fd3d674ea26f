//! Disputes, with their deadlines.

use jiff::civil::Date;
use procura_rules::DisputeId;
use procura_rules::dispute::Dispute;
use procura_rules::operation::Operation;
use procura_rules::record::Who;
use procura_rules::regulation_e::{self, Analysis, Facts};
use procura_store::Connection;
use serde::Serialize;

use super::OperationRow;
use crate::office::{Office, Result};

#[derive(Debug, Serialize)]
pub struct DisputeRow {
    #[serde(flatten)]
    pub dispute: Dispute,
    /// While it is open: the next one or, once they have all passed, the last.
    pub deadline: Option<Date>,
}

#[derive(Debug, Serialize)]
pub struct DisputeFile {
    pub dispute: Dispute,
    pub caution: Option<&'static str>,
    pub operations: Vec<OperationRow>,
    pub regulation_e: Option<Analysis>,
    pub why_no_analysis: Option<String>,
}

impl Office {
    pub async fn dispute_file(&self, who: &Who, id: &DisputeId) -> Result<DisputeFile> {
        let dispute = self.dispute(id).await?;
        self.viewed(who, &dispute.customer).await?;
        let operations = disputed(&mut self.store.read().await?, &dispute).await?;
        let analysis = self.analyse(&dispute, &operations);
        let why_no_analysis = analysis.as_ref().err().cloned();
        Ok(DisputeFile {
            caution: dispute.caution(&operations),
            dispute,
            operations: self.operation_rows(&operations),
            regulation_e: analysis.ok(),
            why_no_analysis,
        })
    }

    pub(super) async fn dispute_rows(
        &self,
        store: &mut Connection,
        disputes: Vec<Dispute>,
    ) -> Result<Vec<DisputeRow>> {
        let (today, mut rows) = (self.zone().to_datetime(self.clock.now()).date(), Vec::new());
        for dispute in disputes {
            let mut dates = Vec::new();
            if dispute.closed_at.is_none()
                && let Ok(analysis) = self.analyse(&dispute, &disputed(store, &dispute).await?)
            {
                dates.extend(analysis.deadlines.iter().map(|deadline| deadline.date));
            }
            let next = dates.iter().filter(|date| **date >= today).min();
            rows.push(DisputeRow { dispute, deadline: next.or(dates.iter().max()).copied() });
        }
        Ok(rows)
    }

    fn analyse(&self, dispute: &Dispute, operations: &[Operation]) -> std::result::Result<Analysis, String> {
        let calendar = self
            .calendar
            .as_ref()
            .ok_or("The configuration has no [regulation_e], so there are no deadlines.")?;
        let transfers = operations.iter().filter_map(|operation| {
            Some(operation.revision().terms.payment.as_ref()?.transfer(operation.sent_at()?))
        });
        Facts::of(calendar, dispute.notified, &dispute.circumstances, &transfers.collect::<Vec<_>>())
            .and_then(|facts| regulation_e::analyse(&facts))
            .map_err(|error| error.to_string())
    }
}

/// Oldest first.
async fn disputed(store: &mut Connection, dispute: &Dispute) -> Result<Vec<Operation>> {
    let mut operations = Vec::new();
    for id in &dispute.operations {
        operations.extend(store.operation(id).await?);
    }
    operations.sort_by_key(Operation::created_at);
    Ok(operations)
}
