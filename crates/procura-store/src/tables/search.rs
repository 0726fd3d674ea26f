//! The queries with which staff search.

use std::ops::Range;

use jiff::Timestamp;
use procura_rules::AccountId;
use procura_rules::agent::AgentName;
use procura_rules::dispute::Dispute;
use procura_rules::grant::Grant;
use procura_rules::money::Money;
use procura_rules::operation::Operation;
use procura_rules::{CustomerId, GrantId};

use crate::db::sql::{body, millis, query, text};
use crate::{Connection, Result};

const UNCONFIRMED: &str = "SELECT body, id FROM operations WHERE due_at IS NOT NULL AND sent_at IS NOT NULL ORDER BY sent_at LIMIT $1";

impl Connection {
    /// Up to `limit` operations to which the bank's API gave this reference.
    pub async fn operations_by_reference(&mut self, reference: &str, limit: u32) -> Result<Vec<Operation>> {
        self.readable_operations(
            query("SELECT body, id FROM operations WHERE reference = $1 LIMIT $2")
                .bind(reference)
                .bind(i64::from(limit)),
        )
        .await
    }

    /// Payments from an account that were sent in this period. A statement may show the amount, or that with its fee.
    pub async fn payments(
        &mut self,
        account: &AccountId,
        amount: Money,
        sent: Range<Timestamp>,
        limit: u32,
    ) -> Result<Vec<Operation>> {
        let sql = "SELECT body, id FROM operations WHERE account = $1 AND sent_at IS NOT NULL AND sent_at >= $2 AND sent_at < $3 \
                   AND $4 IN (amount, debit) ORDER BY sent_at DESC LIMIT $5";
        let statement = query(sql).bind(account.as_str()).bind(millis(sent.start)).bind(millis(sent.end));
        self.readable_operations(statement.bind(amount.minor_units()).bind(i64::from(limit))).await
    }

    /// The operations that went to the bank and have no outcome yet, oldest first.
    pub async fn unconfirmed_operations(&mut self, limit: u32) -> Result<Vec<Operation>> {
        self.readable_operations(query(UNCONFIRMED).bind(i64::from(limit))).await
    }

    /// The ids of those that [`Self::unconfirmed_operations`] leaves out, because they cannot be read.
    pub async fn unreadable_unconfirmed(&mut self, limit: u32) -> Result<Vec<String>> {
        let rows = self.rows(query(UNCONFIRMED).bind(i64::from(limit))).await?;
        rows.iter()
            .filter(|row| body::<Operation>("operations", row, 0).is_err())
            .map(|row| text(row, 1))
            .collect()
    }

    /// Up to `limit` of a grant's operations, newest first.
    pub async fn latest_operations(&mut self, grant: &GrantId, limit: u32) -> Result<Vec<Operation>> {
        let sql = "SELECT body, id FROM operations WHERE grant_id = $1 ORDER BY created_at DESC LIMIT $2";
        self.readable_operations(query(sql).bind(grant.as_str()).bind(i64::from(limit))).await
    }

    /// Up to `limit` grants to the agent with this domain or client id, newest first.
    pub async fn grants_of_agent(&mut self, agent: &AgentName, limit: u32) -> Result<Vec<Grant>> {
        let statement = match agent {
            AgentName::Domain(domain) => {
                query("SELECT body, id FROM grants WHERE domain = $1 ORDER BY connected_at DESC LIMIT $2").bind(domain.as_str())
            }
            AgentName::Client(id) => {
                query("SELECT body, id FROM grants WHERE agent IN ('proven:' || $1, 'claimed:' || $1) ORDER BY connected_at DESC LIMIT $2").bind(id.as_str())
            }
        };
        self.bodies("grants", statement.bind(i64::from(limit))).await
    }

    /// Up to `limit` grants to agents that give themselves this name, in upper or lower case, newest first.
    pub async fn grants_named(&mut self, name: &str, limit: u32) -> Result<Vec<Grant>> {
        let sql = "SELECT body, id FROM grants WHERE name = $1 ORDER BY connected_at DESC LIMIT $2";
        self.bodies("grants", query(sql).bind(name.to_lowercase()).bind(i64::from(limit))).await
    }

    /// The customers who share this account with an agent that has not been disconnected. A joint account may have
    /// several.
    pub async fn customers_sharing(&mut self, account: &AccountId) -> Result<Vec<CustomerId>> {
        let sql = "SELECT g.body, g.id FROM shared_accounts s JOIN grants g ON g.id = s.grant_id WHERE s.account = $1";
        let grants: Vec<Grant> = self.bodies("grants", query(sql).bind(account.as_str())).await?;
        Ok(grants
            .into_iter()
            .map(|grant| grant.customer)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect())
    }

    /// Up to `limit` open disputes. The oldest come first, since their deadlines are nearest.
    pub async fn open_disputes(&mut self, limit: u32) -> Result<Vec<Dispute>> {
        let sql = "SELECT body, id FROM disputes WHERE closed_at IS NULL ORDER BY opened_at LIMIT $1";
        self.bodies("disputes", query(sql).bind(i64::from(limit))).await
    }
}
