//! Keys in the bank's own app. Each change is stored with its record.

use jiff::Timestamp;
use procura_formats::Digest;
use procura_rules::CustomerId;
use procura_rules::app_key::AppKey;
use procura_rules::record::{Actors, Event, RecordEntry};

use crate::db::sql::{json, query};
use crate::{Connection, Result, Tx};

impl Connection {
    /// The customer's keys in the bank's app, oldest first.
    pub async fn app_keys(&mut self, customer: &CustomerId) -> Result<Vec<AppKey>> {
        let statement = query("SELECT body, id FROM app_keys WHERE customer = $1").bind(customer.as_str());
        let mut keys: Vec<AppKey> = self.bodies("app_keys", statement).await?;
        keys.sort_by_key(|key| key.added_at);
        Ok(keys)
    }
}

impl Tx {
    /// Enrols a key in the bank's app, and records that.
    pub fn add_app_key(&mut self, key: &AppKey) -> Result<()> {
        let statement = query("INSERT INTO app_keys (customer, id, body) VALUES ($1, $2, $3)");
        let statement = statement.bind(key.customer.as_str()).bind(key.id().to_string()).bind(json(key)?);
        self.require_lock(Some(&key.customer))?.defer(statement);
        let event = Event::AppKeyAdded(Box::new(key.clone()));
        self.record(&RecordEntry::new(Actors::Customer(key.customer.clone()), event, key.added_at))
    }

    /// Removes one key, and records that. Returns false if the customer has no such key.
    pub async fn remove_app_key(
        &mut self,
        customer: &CustomerId,
        key_id: Digest,
        now: Timestamp,
    ) -> Result<bool> {
        let statement = query("DELETE FROM app_keys WHERE customer = $1 AND id = $2");
        let statement = statement.bind(customer.as_str()).bind(key_id.to_string());
        if self.require_lock(Some(customer))?.run(statement).await? == 0 {
            return Ok(false);
        }
        let event = Event::AppKeyRemoved { key_id };
        self.record(&RecordEntry::new(Actors::Customer(customer.clone()), event, now)).map(|()| true)
    }

    /// Removes all the customer's keys in the bank's app, with a record for each.
    pub async fn remove_app_keys(&mut self, customer: &CustomerId, now: Timestamp) -> Result<()> {
        for key in self.app_keys(customer).await? {
            self.remove_app_key(customer, key.id(), now).await?;
        }
        Ok(())
    }
}
