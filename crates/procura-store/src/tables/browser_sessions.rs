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
    pub fn add_browser_session(
        &mut self,
        cookie: &Digest,
        login: &CustomerLogin,
        until: Timestamp,
    ) -> Result<()> {
        let statement =
            query("INSERT INTO visits (hash, customer, keep_until, body) VALUES ($1, $2, $3, $4)");
        let statement = statement.bind(cookie.to_string()).bind(login.customer.as_str()).bind(millis(until));
        self.defer(statement.bind(json(login)?));
        Ok(())
    }

    /// Signs one browser out.
    pub fn end_browser_session(&mut self, cookie: &Digest) {
        self.defer(query("DELETE FROM visits WHERE hash = $1").bind(cookie.to_string()));
    }

    /// Signs the customer out of every browser.
    pub fn end_browser_sessions(&mut self, customer: &CustomerId) {
        self.defer(query("DELETE FROM visits WHERE customer = $1").bind(customer.as_str()));
    }
}
