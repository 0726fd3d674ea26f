//! Finding something from what staff have in hand: an id, a name, or a line of a statement.

use std::collections::BTreeSet;

use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};
use procura_rules::agent::AgentName;
use procura_rules::money::Money;
use procura_rules::session::SessionLabel;
use procura_rules::{AccountId, ConversationId, CustomerId, DisputeId, GrantId, OperationId, text};
use serde::Serialize;

use super::{GrantRow, MAX_ROWS, OperationRow, StaffViews};
use crate::error::StaffError;

/// A statement shows the day on which a payment was posted, by the bank's clock. That can be a long weekend later.
const POSTED_WITHIN_DAYS: i32 = 5;

/// How many earlier payments of the same amount are read, to find the plans and schedules among them.
const MAX_EARLIER_PAYMENTS: u32 = 1000;
/// A shorter part of a name would match most agents.
const MIN_PART_CHARS: usize = 2;

/// What staff search for.
pub enum Search {
    /// An id, a bank's reference, a session's label, an amount, or an agent's name.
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
    /// The customer with this id, and those who have ever shared an account of this id with an agent.
    pub customers: Vec<CustomerId>,
    /// The text, if it names an account that is shared with an agent.
    pub account: Option<AccountId>,
    /// The agents that have this domain or client id, or have this text in their domain or their own name.
    pub agents: BTreeSet<AgentName>,
    /// The grant with this id.
    pub grants: Vec<GrantRow>,
    /// The grants that have a session of this id or label.
    pub sessions: Vec<GrantRow>,
    /// The operations with this id, reference or amount, or that match the statement's line.
    pub operations: Vec<OperationRow>,
    /// The dispute with this id.
    pub disputes: Vec<DisputeId>,
    /// The signed applications with this id, reference or customer.
    pub applications: Vec<OperationId>,
    /// The conversation with this id.
    pub conversations: Vec<ConversationId>,
    /// Whether there may be more matches than are given, so that the search should be narrowed.
    pub is_cut_short: bool,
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
            && self.applications.is_empty()
            && self.conversations.is_empty()
    }
}

impl StaffViews {
    /// Searches the store. This is not recorded as an access to a customer's data.
    pub async fn find(&self, search: &Search) -> Result<SearchResults, StaffError> {
        let mut found = match search {
            Search::Text(text) => self.find_text(text.trim()).await?,
            Search::Statement { account, amount, date } => {
                self.find_statement_line(account, amount, *date).await?
            }
        };
        let lengths =
            [found.customers.len(), found.sessions.len(), found.operations.len(), found.applications.len()];
        found.is_cut_short |= lengths.into_iter().any(|length| length >= MAX_ROWS as usize);
        Ok(found)
    }

    /// Reads an amount as a statement or a page prints it: "-$1,250.00", "(1,250.00)" or "1,250.00 USD".
    pub(super) fn statement_amount(&self, printed: &str) -> Result<Money, StaffError> {
        let currency = self.registry.catalog().currency();
        let printed = printed.to_uppercase().replacen(currency.code(), " ", 1);
        let digits = printed.trim_matches(|c: char| c.is_whitespace() || "-−()$€£".contains(c));
        Money::typed(digits, currency).map_err(|error| StaffError::Refused(format!("The amount {error}.")))
    }

    /// Finds the payments of this amount from this account that could have been posted on this date.
    async fn find_statement_line(
        &self,
        account: &AccountId,
        amount: &str,
        date: Date,
    ) -> Result<SearchResults, StaffError> {
        let amount = self.statement_amount(amount)?;
        let rules = self.registry.rules();
        let start = |days: i32| rules.start_of(date.saturating_add(days.days()));
        let first = start(-POSTED_WITHIN_DAYS - 1);
        let mut store = self.store.read().await?;
        let mut payments = store.payments(account, amount, first..start(2), MAX_ROWS).await?;
        // The line may be a later payment of a plan or a schedule, which was sent long before.
        let earlier =
            store.payments(account, amount, Timestamp::UNIX_EPOCH..first, MAX_EARLIER_PAYMENTS).await?;
        let is_cut_short = earlier.len() >= MAX_EARLIER_PAYMENTS as usize;
        let days = date.saturating_sub(POSTED_WITHIN_DAYS.days())..=date.saturating_add(1.day());
        payments.extend(earlier.into_iter().filter(|operation| {
            operation.revision().terms.payment.as_ref().is_some_and(|payment| payment.may_pay_later_on(&days))
        }));
        Ok(SearchResults {
            operations: self.operation_rows(&payments),
            is_cut_short,
            ..SearchResults::default()
        })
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
        found.applications = store.applications_named(text, MAX_ROWS).await?;
        let mut former = store.customers_ever_sharing(&account, MAX_ROWS).await?;
        found.account = Some(account).filter(|_| !found.customers.is_empty());
        former.retain(|customer| !found.customers.contains(customer));
        found.customers.extend(former);
        found
            .customers
            .extend(Some(customer).filter(|customer| is_customer && !found.customers.contains(customer)));
        found.operations = self.operation_rows(&store.operations_by_reference(text, MAX_ROWS).await?);
        let mut sids = BTreeSet::from([text.to_owned()]);
        if let Some(label) = SessionLabel::parse(text) {
            sids.extend(store.sessions_labelled(&label, MAX_ROWS).await?);
        }
        for sid in sids {
            let grants = store.session_grants(&sid, None, MAX_ROWS).await?;
            let row = |grant| GrantRow { session: Some(sid.clone()), ..self.grant_row(grant) };
            found.sessions.extend(grants.iter().map(row));
        }
        // Bare digits are far more often an id than an amount.
        if !text.bytes().all(|b| b.is_ascii_digit())
            && let Ok(amount) = self.statement_amount(text)
        {
            found.operations.extend(self.operation_rows(&store.payments_of(amount, MAX_ROWS).await?));
        }
        if let Some(id) = OperationId::parse(text) {
            found.operations.extend(self.operation_rows(&store.operation(&id).await?));
        }
        if let Some(id) = ConversationId::parse(text) {
            found.conversations.extend(store.conversation(&id).await?.map(|conversation| conversation.id));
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
        let part = text::line(text, 200);
        // Looking for part of a name reads every grant, so it is skipped for an id that no agent can have chosen.
        let is_id = !found.grants.is_empty() || !found.disputes.is_empty() || !found.operations.is_empty();
        if !is_id && part.chars().count() >= MIN_PART_CHARS {
            let named = self.store.read().await?.grants_of_agents_like(&part, MAX_ROWS).await?;
            found.is_cut_short = named.len() >= MAX_ROWS as usize;
            found.agents.extend(named.iter().map(|grant| grant.agent.registry_name()));
        }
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
