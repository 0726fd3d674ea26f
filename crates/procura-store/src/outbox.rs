//! The outbox: messages for the bank, each written in the transaction of the record that it tells of.

use jiff::Timestamp;
use procura_formats::{Digest, random};
use procura_rules::record::Entry;
use serde_json::Value;

use crate::sql::{Row, json, millis, number, query, text};
use crate::{Connection, Result, Store, StoreError, Tx};

/// Says what the bank is to be told of a record, if anything.
pub type Announce = fn(&Entry) -> Option<Value>;

#[derive(Debug)]
pub struct Message {
    pub id: String,
    pub body: String,
    pub created_at: Timestamp,
    /// Counts the leases taken, this one included.
    pub attempts: i64,
}

impl Message {
    pub(crate) fn new(body: &Value, created_at: Timestamp) -> Result<Self> {
        let id = format!("msg_{:032x}", u128::from_be_bytes(random::bytes()));
        Ok(Self { id, body: json(body)?, created_at, attempts: 0 })
    }

    fn from_row(row: &Row) -> Result<Self> {
        let created_at = Timestamp::from_millisecond(number(row, 2)?).map_err(StoreError::unavailable)?;
        Ok(Self { id: text(row, 0)?, body: text(row, 1)?, created_at, attempts: number(row, 3)? })
    }
}

impl Connection {
    pub(crate) async fn post(&mut self, message: &Message) -> Result<()> {
        let sql = "INSERT INTO outbox (id, created_at, due_at, attempts, body) VALUES ($1, $2, $2, 0, $3)";
        let statement =
            query(sql).bind(message.id.as_str()).bind(millis(message.created_at)).bind(message.body.as_str());
        self.run(statement).await.map(drop)
    }
}

impl Store {
    /// Takes up to `limit` messages that are due. No node gets them again before `until`.
    pub async fn lease_messages(&self, now: Timestamp, until: Timestamp, limit: u16) -> Result<Vec<Message>> {
        // An idle outbox costs a read, and no commit.
        let any = query("SELECT id FROM outbox WHERE due_at <= $1 LIMIT 1").bind(millis(now));
        if self.read().await?.rows(any).await?.is_empty() {
            return Ok(Vec::new());
        }
        let sql = "UPDATE outbox SET due_at = $1, attempts = attempts + 1 \
                   WHERE id IN (SELECT id FROM outbox WHERE due_at <= $2 ORDER BY due_at LIMIT $3) \
                   RETURNING id, body, created_at, attempts";
        let mut tx = self.lock_outbox().await?;
        let rows = tx.rows(query(sql).bind(millis(until)).bind(millis(now)).bind(i64::from(limit))).await?;
        tx.commit().await?;
        rows.iter().map(Message::from_row).collect()
    }

    /// Ends a lease. The message is due again at `retry_at`, or else is deleted.
    pub async fn settle_message(&self, message: &Message, retry_at: Option<Timestamp>) -> Result<()> {
        let statement = match retry_at {
            // A node that outstayed its lease must not cut the next one short.
            Some(at) => query("UPDATE outbox SET due_at = $1 WHERE id = $2 AND attempts = $3")
                .bind(millis(at))
                .bind(message.id.as_str())
                .bind(message.attempts),
            None => query("DELETE FROM outbox WHERE id = $1").bind(message.id.as_str()),
        };
        let mut tx = self.lock_outbox().await?;
        tx.run(statement).await?;
        tx.commit().await
    }

    async fn lock_outbox(&self) -> Result<Tx> {
        self.begin_on(None, Some(Digest::of_parts(&[b"procura outbox"]))).await
    }
}
