//! Standing mandates, and the keys that sign customers' intent.

use jiff::Timestamp;
use procura_rules::CustomerId;
use procura_rules::grant::Grant;
use procura_rules::intent::IntentKey;
use procura_rules::limits::MONTH;
use procura_rules::mandate::{Mandate, MandateUsage, WEEK};

use crate::db::sql::{Row, SqlQuery, json, millis, number, query};
use crate::tables::operations::readable_operation;
use crate::{Connection, Result, Tx};

impl Connection {
    /// The mandates in force under a grant, oldest first, each with how much of it has been used.
    pub async fn mandates(&mut self, grant: &Grant, now: Timestamp) -> Result<Vec<Mandate>> {
        mandates(&self.rows(mandates_query(grant, now)).await?)
    }
}

pub(super) fn mandates_query(grant: &Grant, now: Timestamp) -> SqlQuery {
    let sum =
        |condition: &str| format!("CAST(COALESCE(SUM(paid.debit) FILTER (WHERE {condition}), 0) AS BIGINT)");
    let sql = format!(
        "SELECT m.body, m.id, {}, {}, {}, COUNT(paid.mandate_id) \
         FROM operations m LEFT JOIN operations paid ON paid.mandate_id = m.id \
         WHERE m.customer = $1 AND m.due_at IS NOT NULL AND m.grant_id || '' = $2 AND m.stands_until > $3 \
         GROUP BY m.id",
        sum("paid.charged_at > $4"),
        sum("paid.charged_at > $5"),
        sum("TRUE")
    );
    let statement = query(sql).bind(grant.customer.as_str()).bind(grant.id.as_str()).bind(millis(now));
    statement.bind(millis(now - WEEK)).bind(millis(now - MONTH))
}

/// Reads the result of [`mandates_query`].
pub(super) fn mandates(rows: &[Row]) -> Result<Vec<Mandate>> {
    let mut standing = Vec::new();
    for row in rows {
        let uses = number(row, 5)?.try_into().unwrap_or(u32::MAX);
        let usage =
            MandateUsage { week: number(row, 2)?, month: number(row, 3)?, total: number(row, 4)?, uses };
        standing.extend(readable_operation(row)?.map(|operation| (operation, usage)));
    }
    standing.sort_by_key(|(operation, _)| operation.created_at());
    Ok(standing.into_iter().filter_map(|(operation, usage)| Mandate::new(&operation, usage)).collect())
}

impl Tx {
    /// The key with which the gateway signs Verifiable Intent for this customer, if one has been made.
    pub async fn intent_key(&mut self, customer: &CustomerId) -> Result<Option<IntentKey>> {
        self.body(
            "intent_keys",
            query("SELECT body, customer FROM intent_keys WHERE customer = $1").bind(customer.as_str()),
        )
        .await
    }

    /// Stores the customer's key for Verifiable Intent. A customer has at most one.
    pub fn add_intent_key(&mut self, customer: &CustomerId, key: &IntentKey) -> Result<()> {
        let statement = query("INSERT INTO intent_keys (customer, body) VALUES ($1, $2)")
            .bind(customer.as_str())
            .bind(json(key)?);
        self.require_lock(Some(customer))?.defer(statement);
        Ok(())
    }
}
