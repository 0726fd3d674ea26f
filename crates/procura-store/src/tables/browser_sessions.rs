//! The sessions of customers' browsers, in the table `visits`. Each is found by the hash of its cookie.

use jiff::Timestamp;
use procura_formats::Digest;
use procura_rules::CustomerId;
use procura_rules::passkey::CustomerLogin;

use crate::db::sql::{json, millis, query};
use crate::{Connection, Result, Tx};

impl Connection {
    /// The login of the session whose cookie has this hash, unless the session has expired or been ended.
    pub async fn browser_session(
        &mut self,
        cookie: &Digest,
        now: Timestamp,
    ) -> Result<Option<CustomerLogin>> {
        let statement = query("SELECT body, customer FROM visits WHERE hash = $1 AND keep_until > $2");
        self.body("visits", statement.bind(cookie.to_string()).bind(millis(now))).await
    }
}

impl Tx {
    /// Stores a customer's login under the hash of the session's cookie.
    pub async fn add_browser_session(
        &mut self,
        cookie: &Digest,
        login: &CustomerLogin,
        until: Timestamp,
    ) -> Result<()> {
        let statement =
            query("INSERT INTO visits (hash, customer, keep_until, body) VALUES ($1, $2, $3, $4)");
        let statement = statement.bind(cookie.to_string()).bind(login.customer.as_str()).bind(millis(until));
        self.run(statement.bind(json(login)?)).await.map(drop)
    }

    /// Signs one browser out.
    pub async fn end_browser_session(&mut self, cookie: &Digest) -> Result<()> {
        self.run(query("DELETE FROM visits WHERE hash = $1").bind(cookie.to_string())).await.map(drop)
    }

    /// Signs the customer out of every browser.
    pub async fn end_browser_sessions(&mut self, customer: &CustomerId) -> Result<()> {
        self.run(query("DELETE FROM visits WHERE customer = $1").bind(customer.as_str())).await.map(drop)
    }
}
