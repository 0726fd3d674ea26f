//! Disputes and legal holds.

use std::collections::BTreeSet;

use procura_rules::dispute::{Dispute, LegalHold};
use procura_rules::{CustomerId, DisputeId};

use crate::db::sql::{json, millis, query};
use crate::{Connection, Result, Tx};

impl Connection {
    /// The dispute with this id, open or closed.
    pub async fn dispute(&mut self, id: &DisputeId) -> Result<Option<Dispute>> {
        self.body("disputes", query("SELECT body, id FROM disputes WHERE id = $1").bind(id.as_str())).await
    }

    /// All the customer's disputes, newest first.
    pub async fn disputes(&mut self, customer: &CustomerId) -> Result<Vec<Dispute>> {
        let sql = "SELECT body, id FROM disputes WHERE customer = $1 ORDER BY opened_at DESC";
        self.bodies("disputes", query(sql).bind(customer.as_str())).await
    }

    /// The hold that keeps the customer's records from being erased, if there is one.
    pub async fn legal_hold(&mut self, customer: &CustomerId) -> Result<Option<LegalHold>> {
        self.body(
            "holds",
            query("SELECT body, customer FROM holds WHERE customer = $1").bind(customer.as_str()),
        )
        .await
    }

    /// The customers whose records must not be erased, because of a legal hold or an open dispute.
    pub async fn held_customers(&mut self) -> Result<BTreeSet<CustomerId>> {
        let sql = "SELECT customer FROM holds UNION SELECT customer FROM disputes WHERE closed_at IS NULL";
        Ok(self.texts(query(sql)).await?.iter().filter_map(|id| CustomerId::parse(id)).collect())
    }
}

impl Tx {
    /// Stores a new dispute, or a change to one.
    pub fn put_dispute(&mut self, dispute: &Dispute) -> Result<()> {
        let sql = "INSERT INTO disputes (id, customer, opened_at, closed_at, body) VALUES ($1, $2, $3, $4, $5) \
                   ON CONFLICT (id) DO UPDATE SET closed_at = excluded.closed_at, body = excluded.body";
        let statement = query(sql).bind(dispute.id.as_str()).bind(dispute.customer.as_str());
        let statement = statement
            .bind(millis(dispute.opened_at))
            .bind(dispute.closed_at.map(millis))
            .bind(json(dispute)?);
        self.require_lock(Some(&dispute.customer))?.defer(statement);
        Ok(())
    }

    /// Puts a customer's records on hold. Returns false if they already are.
    pub async fn add_legal_hold(&mut self, hold: &LegalHold) -> Result<bool> {
        let statement = query("INSERT INTO holds (customer, body) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        Ok(self
            .require_lock(Some(&hold.customer))?
            .run(statement.bind(hold.customer.as_str()).bind(json(hold)?))
            .await?
            == 1)
    }

    /// Releases the hold on a customer's records. Returns false if there was none.
    pub async fn remove_legal_hold(&mut self, customer: &CustomerId) -> Result<bool> {
        let statement = query("DELETE FROM holds WHERE customer = $1").bind(customer.as_str());
        Ok(self.require_lock(Some(customer))?.run(statement).await? == 1)
    }
}
