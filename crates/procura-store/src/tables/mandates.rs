//! Standing mandates, and the keys that sign customers' intent.

use jiff::Timestamp;
use procura_rules::CustomerId;
use procura_rules::grant::Grant;
use procura_rules::intent::IntentKey;
use procura_rules::limits::MONTH;
use procura_rules::mandate::{Mandate, MandateUsage, WEEK};
use procura_rules::operation::Operation;

use crate::db::sql::{json, millis, number, query};
use crate::{Connection, Result, Tx};

impl Connection {
    /// The mandates in force under a grant, oldest first, each with how much of it has been used.
    pub async fn mandates(&mut self, grant: &Grant, now: Timestamp) -> Result<Vec<Mandate>> {
        let sql = "SELECT body, id FROM operations WHERE customer = $1 AND due_at IS NOT NULL AND grant_id = $2 \
                   AND stands_until > $3";
        let statement = query(sql).bind(grant.customer.as_str()).bind(grant.id.as_str()).bind(millis(now));
        let mut standing = self.readable_operations(statement).await?;
        let mut mandates = Vec::new();
        standing.sort_by_key(Operation::created_at);
        for operation in standing {
            let usage = self.usage(&operation, now).await?;
            mandates.extend(Mandate::new(&operation, usage));
        }
        Ok(mandates)
    }

    async fn usage(&mut self, mandate: &Operation, now: Timestamp) -> Result<MandateUsage> {
        let sql = "SELECT CAST(SUM(CASE WHEN charged_at > $2 THEN debit ELSE 0 END) AS BIGINT), \
                       CAST(SUM(CASE WHEN charged_at > $3 THEN debit ELSE 0 END) AS BIGINT), CAST(SUM(debit) AS BIGINT), COUNT(*) \
                   FROM operations WHERE mandate_id = $1 GROUP BY mandate_id";
        let statement =
            query(sql).bind(mandate.id().as_str()).bind(millis(now - WEEK)).bind(millis(now - MONTH));
        let Some(row) = self.rows(statement).await?.pop() else { return Ok(MandateUsage::default()) };
        let uses = number(&row, 3)?.try_into().unwrap_or(u32::MAX);
        Ok(MandateUsage { week: number(&row, 0)?, month: number(&row, 1)?, total: number(&row, 2)?, uses })
    }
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
    pub async fn add_intent_key(&mut self, customer: &CustomerId, key: &IntentKey) -> Result<()> {
        let statement = query("INSERT INTO intent_keys (customer, body) VALUES ($1, $2)")
            .bind(customer.as_str())
            .bind(json(key)?);
        self.require_lock(Some(customer))?.run(statement).await.map(drop)
    }
}
