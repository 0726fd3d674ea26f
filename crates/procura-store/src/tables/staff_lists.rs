//! The lists that staff page through. Each query also counts all that matches it, so that no list is cut short unseen.

use std::ops::Range;

use jiff::Timestamp;
use procura_rules::CustomerId;
use procura_rules::agent::AgentName;
use procura_rules::dispute::Dispute;
use procura_rules::grant::Grant;
use procura_rules::money::Money;
use procura_rules::operation::Operation;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::operations::readable_operation;
use crate::db::sql::{Row, SqlQuery, ToColumn, body, millis, number, query, text};
use crate::{Connection, Result};

/// Some of the rows that match a query.
#[derive(Debug)]
pub struct Counted<T> {
    /// The rows that were asked for.
    pub rows: Vec<T>,
    /// How many match in all.
    pub total: u64,
}

/// Which operations to list. One that is left as the default keeps none out.
#[derive(Clone, Debug, Default)]
pub struct OperationFilter {
    /// Only this customer's.
    pub customer: Option<CustomerId>,
    /// Only those that may need this kind of attention.
    pub attention: Option<Attention>,
    /// Only payments of this amount, with or without the fee.
    pub amount: Option<Money>,
    /// Only those asked for at or after this time.
    pub since: Option<Timestamp>,
    /// Only those asked for before this time.
    pub before: Option<Timestamp>,
}

/// Why an operation may need staff to look at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attention {
    /// It was sent, and has no outcome.
    Unknown,
    /// The bank reports more than the customer signed for.
    Overcharged,
}

/// The order of a list of operations.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationOrder {
    /// The latest to be asked for comes first.
    #[default]
    Newest,
    /// The earliest to be asked for comes first.
    Oldest,
    /// The largest payment comes first.
    Amount,
}

/// Which grants to list. One that is left as the default keeps none out.
#[derive(Clone, Debug, Default)]
pub struct GrantFilter {
    /// Only those that this customer gave.
    pub customer: Option<CustomerId>,
    /// Only those to the agent with this domain or client id.
    pub agent: Option<AgentName>,
}

/// The order of a list of grants.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantOrder {
    /// The latest to be connected comes first.
    #[default]
    Newest,
    /// The earliest to be connected comes first.
    Oldest,
}

/// A customer's grants. Each half of the union has an index, and the customer alone has none.
const CUSTOMERS_GRANTS: &str = "(SELECT id FROM grants WHERE customer = ? AND ended_at IS NULL \
                                UNION ALL SELECT id FROM grants WHERE customer = ? AND ended_at IS NOT NULL)";

/// A table with the conditions on its rows. Only the conditions in use are written, so that their indexes serve.
pub(super) struct Matching(SqlQuery);

impl Matching {
    pub(super) fn all(table: &str) -> Self {
        Self(query(format!("FROM {table} WHERE 1 = 1")))
    }

    pub(super) fn and(mut self, condition: &str) -> Self {
        self.0.sql = format!("{} AND {condition}", self.0.sql).into();
        self
    }

    /// Adds a condition in which each `?` stands for `value`, if there is a value.
    pub(super) fn and_given(self, condition: &str, value: Option<impl ToColumn>) -> Self {
        let Some(value) = value else { return self };
        let parameter = format!("${}", self.0.parameters.len() + 1);
        Self(self.0.bind(value)).and(&condition.replace('?', &parameter))
    }

    fn select(&self, columns: &str, rest: &str) -> SqlQuery {
        SqlQuery {
            sql: format!("SELECT {columns} {} {rest}", self.0.sql).into(),
            parameters: self.0.parameters.clone(),
        }
    }
}

impl Connection {
    /// The operations at these `places` in the list, and the ids of any there whose rows are damaged.
    pub async fn list_operations(
        &mut self,
        filter: &OperationFilter,
        order: OperationOrder,
        places: Range<u32>,
    ) -> Result<(Counted<Operation>, Vec<String>)> {
        let matching = Matching::all("operations")
            .and_given(
                &format!("grant_id IN {CUSTOMERS_GRANTS}"),
                filter.customer.as_ref().map(CustomerId::as_str),
            )
            .and_given("? IN (amount, debit)", filter.amount.map(Money::minor_units))
            .and_given("created_at >= ?", filter.since.map(millis))
            .and_given("created_at < ?", filter.before.map(millis));
        let matching = match filter.attention {
            Some(Attention::Unknown) => matching.and("due_at IS NOT NULL AND sent_at IS NOT NULL"),
            Some(Attention::Overcharged) => matching.and("overcharged_at IS NOT NULL"),
            None => matching,
        };
        let order = match order {
            OperationOrder::Newest => "created_at DESC",
            OperationOrder::Oldest => "created_at",
            OperationOrder::Amount => "COALESCE(amount, 0) DESC, created_at DESC",
        };
        let Counted { rows, total } = self.counted(&matching, order, places).await?;
        let mut operations = Vec::new();
        let mut damaged = Vec::new();
        for row in &rows {
            match readable_operation(row)? {
                Some(operation) => operations.push(operation),
                None => damaged.push(text(row, 1)?),
            }
        }
        Ok((Counted { rows: operations, total }, damaged))
    }

    /// The grants at these `places` in the list.
    pub async fn list_grants(
        &mut self,
        filter: &GrantFilter,
        order: GrantOrder,
        places: Range<u32>,
    ) -> Result<Counted<Grant>> {
        let of_agent = match filter.agent {
            Some(AgentName::Client(_)) => "agent IN ('proven:' || ?, 'claimed:' || ?)",
            _ => "domain = ?",
        };
        let matching = Matching::all("grants")
            .and_given(&format!("id IN {CUSTOMERS_GRANTS}"), filter.customer.as_ref().map(CustomerId::as_str))
            .and_given(of_agent, filter.agent.as_ref().map(AgentName::to_string));
        let order = match order {
            GrantOrder::Newest => "connected_at DESC",
            GrantOrder::Oldest => "connected_at",
        };
        let Counted { rows, total } = self.counted(&matching, order, places).await?;
        Ok(Counted { rows: rows.iter().map(|row| body("grants", row, 0)).collect::<Result<_>>()?, total })
    }

    /// Up to `limit` disputes. If only open ones are wanted, the oldest come first, since their deadlines are nearest.
    /// Otherwise the newest do.
    pub async fn list_disputes(&mut self, only_open: bool, limit: u32) -> Result<Counted<Dispute>> {
        let all = Matching::all("disputes");
        let (matching, order) =
            if only_open { (all.and("closed_at IS NULL"), "opened_at") } else { (all, "opened_at DESC") };
        let Counted { rows, total } = self.counted(&matching, order, 0..limit).await?;
        Ok(Counted { rows: rows.iter().map(|row| body("disputes", row, 0)).collect::<Result<_>>()?, total })
    }

    async fn counted(
        &mut self,
        matching: &Matching,
        order: &str,
        places: Range<u32>,
    ) -> Result<Counted<Row>> {
        // The id settles ties, so that no row is on two pages.
        let window = format!("ORDER BY {order}, id LIMIT {} OFFSET {}", places.len(), places.start);
        let rows = self.rows(matching.select("body, id", &window)).await?;
        Ok(Counted { rows, total: self.count(matching.select("COUNT(*)", "")).await? })
    }

    /// The bodies of some of the rows that match. It fails if one of them is damaged.
    pub(super) async fn counted_bodies<T: DeserializeOwned>(
        &mut self,
        table: &'static str,
        matching: &Matching,
        order: &str,
        places: Range<u32>,
    ) -> Result<Counted<T>> {
        let Counted { rows, total } = self.counted(matching, order, places).await?;
        Ok(Counted { rows: rows.iter().map(|row| body(table, row, 0)).collect::<Result<_>>()?, total })
    }

    /// The result of a query that selects one count.
    pub(super) async fn count(&mut self, statement: SqlQuery) -> Result<u64> {
        let row = self.row(statement).await?.unwrap_or_default();
        Ok(number(&row, 0)?.unsigned_abs())
    }
}
