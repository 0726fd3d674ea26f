//! The back office's first page.

use procura_store::{Attention, OperationFilter, OperationOrder};
use serde::Serialize;

use super::{
    AgentQuery, AgentRow, DailyActivity, DisputeQuery, DisputeRow, OperationRow, PageRequest, RequestRow,
    StaffViews,
};
use crate::error::StaffError;

/// What needs attention, and the last 30 days. It has the start of each list, and `totals` counts the whole.
#[derive(Debug, Serialize)]
pub struct Overview {
    /// Whether staff have paused all changes.
    pub read_only: bool,
    /// Whether no agent may sign in, as after a restore.
    pub closed: bool,
    /// Payments of which the bank reports more than was signed, and that have not come back. Newest first.
    pub overcharged: Vec<OperationRow>,
    /// Operations that were sent, and whose outcome the bank has not told. Oldest first.
    pub unknown: Vec<OperationRow>,
    /// The ids of operations that were sent and have no outcome, and whose rows are damaged.
    pub unreadable: Vec<String>,
    /// The open disputes, with the earliest deadline first.
    pub disputes: Vec<DisputeRow>,
    /// The requests that wait for a second person. Oldest first.
    pub requests: Vec<RequestRow>,
    /// The counts for all agents together.
    pub activity: DailyActivity,
    /// The busiest agents.
    pub agents: Vec<AgentRow>,
    /// How long each of those lists is.
    pub totals: OverviewTotals,
}

/// The whole length of each list of an [`Overview`].
#[derive(Debug, Serialize)]
pub struct OverviewTotals {
    /// Overcharged payments.
    pub overcharged: u64,
    /// Operations whose outcome is unknown.
    pub unknown: u64,
    /// Applications whose outcome is unknown.
    pub unknown_applications: u64,
    /// Conversations that wait for a person.
    pub waiting_conversations: u64,
    /// Open disputes.
    pub disputes: u64,
    /// Open disputes whose deadline has passed.
    pub overdue: usize,
    /// Requests that wait for a second person.
    pub requests: u64,
    /// Agents that have called in the last 30 days, or that are in the registry.
    pub agents: u64,
    /// How many rows were not examined for these counts, because a list was too long to sort.
    pub not_examined: u64,
}

impl StaffViews {
    /// What needs attention now.
    pub async fn overview(&self) -> Result<Overview, StaffError> {
        // A store that has stopped would otherwise look like one where all is well.
        self.store.check().await?;
        let page = PageRequest::FIRST_ROWS;
        let activity = self.activity_of(None).await?;
        let agents = self.agents(AgentQuery { page, ..AgentQuery::default() }).await?;
        let disputes = self.disputes(DisputeQuery { page, ..DisputeQuery::default() }).await?;
        let requests = self.requests(page).await?;
        let mut store = self.store.read().await?;
        let only = |attention| OperationFilter { attention: Some(attention), ..OperationFilter::default() };
        let unknown =
            self.operation_list(&mut store, only(Attention::Unknown), OperationOrder::Oldest, page).await?;
        let overcharged = self
            .operation_list(&mut store, only(Attention::Overcharged), OperationOrder::Newest, page)
            .await?;
        let pages = [overcharged.page, unknown.page, disputes.page, agents.page];
        Ok(Overview {
            closed: self.registry.rules().registry.is_closed,
            read_only: self.registry.rules().registry.read_only,
            totals: OverviewTotals {
                overcharged: overcharged.page.total,
                unknown: unknown.page.total,
                unknown_applications: store.unknown_applications().await?,
                waiting_conversations: store.waiting_conversations().await?,
                disputes: disputes.page.total,
                overdue: disputes.overdue,
                requests: requests.page.total,
                agents: agents.page.total,
                not_examined: pages.iter().map(|page| page.not_examined).sum(),
            },
            overcharged: overcharged.operations,
            unknown: unknown.operations,
            unreadable: unknown.unreadable,
            disputes: disputes.disputes,
            requests: requests.requests,
            activity,
            agents: agents.agents,
        })
    }
}
