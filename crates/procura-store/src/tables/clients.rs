//! OAuth clients that registered themselves (RFC 7591).

use jiff::Timestamp;
use procura_formats::Digest;
use procura_rules::ClientId;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::db::sql::{json, millis, query};
use crate::{Connection, Result, Tx};

impl Connection {
    /// What a client registered, if it is still kept.
    pub async fn client<T: DeserializeOwned>(&mut self, id: &ClientId) -> Result<Option<T>> {
        self.body(
            "clients",
            query("SELECT body FROM clients WHERE hash = $1").bind(Digest::of(id.as_str()).to_string()),
        )
        .await
    }
}

impl Tx {
    /// Stores a new registration. It is swept after `until`, unless [`Self::keep_client`] is called first.
    pub fn add_client(
        &mut self,
        id: &ClientId,
        client: &(impl Serialize + Sync),
        until: Timestamp,
    ) -> Result<()> {
        let statement = query("INSERT INTO clients (hash, used, keep_until, body) VALUES ($1, 0, $2, $3)");
        self.defer(
            statement.bind(Digest::of(id.as_str()).to_string()).bind(millis(until)).bind(json(client)?),
        );
        Ok(())
    }

    /// Keeps a registered client that a customer has consented to. Any other id is left alone.
    pub fn keep_client(&mut self, id: &ClientId, until: Timestamp) {
        let statement = query("UPDATE clients SET used = 1, keep_until = $2 WHERE hash = $1");
        self.defer(statement.bind(Digest::of(id.as_str()).to_string()).bind(millis(until)));
    }
}
