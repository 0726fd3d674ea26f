//! Finding something from what staff have in hand: an id, a name, or a line of a statement.

use std::collections::BTreeSet;

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use procura_rules::agent::AgentName;
use procura_rules::money::Money;
use procura_rules::{AccountId, CustomerId, DisputeId, GrantId, OperationId, text};
use serde::Serialize;

use super::{GrantRow, MAX_ROWS, OperationRow, StaffViews};
use crate::error::StaffError;

/// A statement shows the day on which a payment was posted, by the bank's clock. That can be a long weekend later.
const POSTED_WITHIN_DAYS: i32 = 5;

/// What staff search for.
pub enum Search {
    /// An id, a bank's reference, or an agent's name.
    Text(String),
    /// A line of the customer's statement.
    Statement {
        /// The account that was debited.
        account: AccountId,
        /// The amount, as the statement prints it.
        amount: String,
        /// The day on which the statement says that it was posted.
        date: Date,
    },
}

/// Everything that matches a search.
#[derive(Debug, Default, Serialize)]
pub struct SearchResults {
    /// The customer with this id, and those who have shared an account of this id with an agent.
    pub customers: Vec<CustomerId>,
    /// The text, if it names an account that is shared with an agent.
    pub account: Option<AccountId>,
    /// The agents that have this domain or client id, or call themselves by this name.
    pub agents: BTreeSet<AgentName>,
    /// The grant with this id.
    pub grants: Vec<GrantRow>,
    /// The grants that have a session of this id.
    pub sessions: Vec<GrantRow>,
    /// The operations with this id or reference, or that match the statement's line.
    pub operations: Vec<OperationRow>,
    /// The dispute with this id.
    pub disputes: Vec<DisputeId>,
}

impl SearchResults {
    /// Whether nothing was found.
    pub fn is_empty(&self) -> bool {
        self.customers.is_empty()
            && self.agents.is_empty()
            && self.grants.is_empty()
            && self.sessions.is_empty()
            && self.operations.is_empty()
            && self.disputes.is_empty()
    }
}

impl StaffViews {
    /// Searches the store. This is not recorded as an access to a customer's data.
    pub async fn find(&self, search: &Search) -> Result<SearchResults, StaffError> {
        match search {
            Search::Text(text) => self.find_text(text.trim()).await,
            Search::Statement { account, amount, date } => {
                self.find_statement_line(account, amount, *date).await
            }
        }
    }

    /// Finds the payments of this amount from this account that could have been posted on this date.
    async fn find_statement_line(
        &self,
        account: &AccountId,
        amount: &str,
        date: Date,
    ) -> Result<SearchResults, StaffError> {
        // As a statement prints a debit: "-$1,250.00" or "(1,250.00)".
        let digits = amount.trim_matches(|c: char| c.is_whitespace() || "-−()$€£".contains(c));
        let amount = Money::typed(digits, self.registry.catalog().currency())
            .map_err(|error| StaffError::Refused(format!("The amount {error}.")))?;
        let start = |days: i32| {
            Offset::UTC.to_timestamp(date.saturating_add(days.days()).into()).unwrap_or(Timestamp::MAX)
        };
        let payments = self
            .store
            .read()
            .await?
            .payments(account, amount, start(-POSTED_WITHIN_DAYS - 1)..start(2), MAX_ROWS)
            .await?;
        Ok(SearchResults { operations: self.operation_rows(&payments), ..SearchResults::default() })
    }

    /// Tries the text as each kind of id that it could be. Each try is an exact match on an index.
    async fn find_text(&self, text: &str) -> Result<SearchResults, StaffError> {
        let Some((customer, account)) = CustomerId::parse(text).zip(AccountId::parse(text)) else {
            return self.find_agent(text, SearchResults::default()).await;
        };
        let is_customer = self.records.chains_of(&customer).await.is_ok();
        let mut store = self.store.read().await?;
        let mut found =
            SearchResults { customers: store.customers_sharing(&account).await?, ..SearchResults::default() };
        found.account = Some(account).filter(|_| !found.customers.is_empty());
        found
            .customers
            .extend(Some(customer).filter(|customer| is_customer && !found.customers.contains(customer)));
        found.operations = self.operation_rows(&store.operations_by_reference(text, MAX_ROWS).await?);
        found.sessions = store
            .session_grants(text, None, MAX_ROWS)
            .await?
            .iter()
            .map(|grant| self.grant_row(grant))
            .collect();
        if let Some(id) = OperationId::parse(text) {
            found.operations.extend(self.operation_rows(&store.operation(&id).await?));
        }
        if let Some(id) = GrantId::parse(text) {
            found.grants.extend(store.grant(&id).await?.map(|(grant, _)| self.grant_row(&grant)));
        }
        if let Some(id) = DisputeId::parse(text) {
            found.disputes.extend(store.dispute(&id).await?.map(|dispute| dispute.id));
        }
        drop(store);
        self.find_agent(text, found).await
    }

    async fn find_agent(&self, text: &str, mut found: SearchResults) -> Result<SearchResults, StaffError> {
        let named = self.store.read().await?.grants_named(&text::line(text, 200), MAX_ROWS).await?;
        found.agents.extend(named.iter().map(|grant| grant.agent.registry_name()));
        let Ok(name) = AgentName::try_from(text.to_owned()) else { return Ok(found) };
        self.registry.refresh().await?;
        if self.registry.rules().registry.agents.contains_key(&name)
            || !self.store.read().await?.grants_of_agent(&name, 1).await?.is_empty()
        {
            found.agents.insert(name);
        }
        Ok(found)
    }
}
