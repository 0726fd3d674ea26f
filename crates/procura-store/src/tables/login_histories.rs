//! What is remembered of each customer's logins.

use jiff::Timestamp;
use procura_rules::CustomerId;
use procura_rules::passkey::LoginHistory;

use crate::db::sql::{json, millis, query};
use crate::{Connection, Result, StoreError, Tx};

/// Holds for a row whose customer has nothing that another person could inherit. Grants are asked for twice, because
/// open and ended ones have an index each.
const GUARDS_NOTHING: &str = "\
    NOT EXISTS (SELECT 1 FROM grants WHERE customer = login_histories.customer AND ended_at IS NULL) \
    AND NOT EXISTS (SELECT 1 FROM grants WHERE customer = login_histories.customer AND ended_at IS NOT NULL) \
    AND NOT EXISTS (SELECT 1 FROM passkeys WHERE customer = login_histories.customer) \
    AND NOT EXISTS (SELECT 1 FROM app_keys WHERE customer = login_histories.customer)";

/// Holds for the next rows whose time has passed at `$1`.
const IS_DUE: &str = "\
    keep_until < $1 AND customer IN \
    (SELECT customer FROM login_histories WHERE keep_until < $1 ORDER BY keep_until, customer LIMIT 1000)";

impl Connection {
    /// What is remembered of the customer's logins. The history is empty if they have never logged in.
    pub async fn login_history(&mut self, customer: &CustomerId) -> Result<LoginHistory> {
        let statement =
            query("SELECT body, customer FROM login_histories WHERE customer = $1").bind(customer.as_str());
        Ok(self.body("login_histories", statement).await?.unwrap_or_default())
    }

    /// The next customers after `after` who have an open grant, and an id with an `@` in it or a `+` at its start.
    pub async fn connected_under_addresses(&mut self, after: &str, limit: u32) -> Result<Vec<CustomerId>> {
        let sql = "SELECT DISTINCT customer FROM grants WHERE ended_at IS NULL AND customer > $1 \
                   AND (customer LIKE '%@%' OR customer LIKE '+%') ORDER BY customer LIMIT $2";
        let ids = self.texts(query(sql).bind(after).bind(i64::from(limit))).await?;
        ids.iter().map(|id| CustomerId::parse(id).ok_or_else(|| StoreError::damaged("grants", id))).collect()
    }
}

impl Tx {
    /// Replaces what is remembered of the customer's logins.
    pub fn put_login_history(&mut self, customer: &CustomerId, history: &LoginHistory) -> Result<()> {
        let sql = "INSERT INTO login_histories (customer, keep_until, body) VALUES ($1, $2, $3) \
                   ON CONFLICT (customer) DO UPDATE SET keep_until = excluded.keep_until, body = excluded.body";
        let statement =
            query(sql).bind(customer.as_str()).bind(millis(history.keep_until())).bind(json(history)?);
        self.require_lock(Some(customer))?.defer(statement);
        Ok(())
    }

    /// Deletes the customer's history, if their last grant and key are gone.
    pub(crate) fn erase_login_history(&mut self, customer: &CustomerId) {
        let sql = format!("DELETE FROM login_histories WHERE customer = $1 AND {GUARDS_NOTHING}");
        self.defer(query(sql).bind(customer.as_str()));
    }

    /// Returns how many rows it dealt with. Those that must stay are marked, so that no later sweep reads them again.
    pub(crate) async fn sweep_login_histories(&mut self, now: Timestamp) -> Result<u64> {
        let delete = format!("DELETE FROM login_histories WHERE {IS_DUE} AND {GUARDS_NOTHING}");
        let mark =
            format!("UPDATE login_histories SET keep_until = NULL WHERE {IS_DUE} AND NOT ({GUARDS_NOTHING})");
        let deleted = self.run(query(delete).bind(millis(now))).await?;
        let marked = self.run(query(mark).bind(millis(now))).await?;
        Ok(deleted + marked)
    }
}
