//! Short-lived values that any node may need, such as the state of a sign-in that is under way. They are in the
//! table `tickets`, each under a hash that its caller chooses.

use jiff::Timestamp;
use procura_formats::Digest;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::db::sql::{json, millis, query};
use crate::{Connection, Result, Tx};

impl Connection {
    /// The value under this key, unless it has expired.
    pub async fn expiring_value<T: DeserializeOwned>(
        &mut self,
        key: &Digest,
        now: Timestamp,
    ) -> Result<Option<T>> {
        let statement = query("SELECT body FROM tickets WHERE hash = $1 AND keep_until > $2");
        self.body("tickets", statement.bind(key.to_string()).bind(millis(now))).await
    }
}

impl Tx {
    /// Stores or replaces a value. To change one based on what it held, begin the transaction with its key's lock: see
    /// [`crate::Store::begin_on`].
    pub fn put_expiring_value(
        &mut self,
        key: &Digest,
        value: &(impl Serialize + Sync),
        until: Timestamp,
    ) -> Result<()> {
        let sql = "INSERT INTO tickets (hash, keep_until, body) VALUES ($1, $2, $3) \
                   ON CONFLICT (hash) DO UPDATE SET keep_until = excluded.keep_until, body = excluded.body";
        self.defer(query(sql).bind(key.to_string()).bind(millis(until)).bind(json(value)?));
        Ok(())
    }

    /// Removes the value under this key, if there is one.
    pub fn remove_expiring_value(&mut self, key: &Digest) {
        self.defer(query("DELETE FROM tickets WHERE hash = $1").bind(key.to_string()));
    }
}
