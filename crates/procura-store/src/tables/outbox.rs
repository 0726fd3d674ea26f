//! Messages for the bank, each written in the transaction of the change that it reports. Webhooks wait in the tables
//! `outbox` and `conversation_outbox`, and notices for the bank's API in `notices`.

use jiff::Timestamp;
use procura_formats::Digest;
use procura_rules::bank::CustomerNotice;

use crate::commit::NewMessage;
use crate::db::sql::{Row, millis, number, query, text};
use crate::{Result, Store, StoreError, Tx};

const NOTICES: &str = "notices";

/// The webhooks that go to one receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WebhookQueue {
    /// Those that tell of records, such as a payment or a disconnect.
    Events,
    /// Those that tell of conversations.
    Conversations,
}

impl WebhookQueue {
    pub(super) fn table(self) -> &'static str {
        match self {
            Self::Events => "outbox",
            Self::Conversations => "conversation_outbox",
        }
    }
}

/// A webhook or a notice that this node has leased in order to deliver it.
#[derive(Debug)]
pub struct OutboxMessage {
    /// The table that it waits in.
    table: &'static str,
    /// The message's id, which is the same on every attempt.
    pub id: String,
    /// The message, as JSON.
    pub body: String,
    /// When the change that it reports was made.
    pub created_at: Timestamp,
    /// How many times it has been leased, this time included.
    pub attempts: i64,
}

impl OutboxMessage {
    fn from_row(table: &'static str, row: &Row) -> Result<Self> {
        let id = text(row, 0)?;
        let created_at =
            Timestamp::from_millisecond(number(row, 2)?).map_err(|_| StoreError::damaged(table, &id))?;
        Ok(Self { table, id, body: text(row, 1)?, created_at, attempts: number(row, 3)? })
    }

    /// The body of a message from [`Store::lease_notices`].
    pub fn notice(&self) -> Result<CustomerNotice> {
        serde_json::from_str(&self.body).map_err(|_| StoreError::damaged(self.table, &self.id))
    }
}

impl Tx {
    /// Queues a notice for the bank's API. It replaces an equal notice that still waits, so a customer has few however
    /// long the bank is down.
    pub fn queue_notice(&mut self, notice: &CustomerNotice, now: Timestamp) -> Result<()> {
        let NewMessage { id, body, .. } = NewMessage::new(notice, now)?;
        let customer = notice.customer.as_str();
        let delete = query("DELETE FROM notices WHERE customer = $1 AND body = $2");
        self.require_lock(Some(&notice.customer))?.defer(delete.bind(customer).bind(body.as_str()));
        let insert = query(
            "INSERT INTO notices (id, customer, created_at, due_at, attempts, body) VALUES ($1, $2, $3, $3, 0, $4)",
        );
        self.defer(insert.bind(id).bind(customer).bind(millis(now)).bind(body));
        Ok(())
    }
}

impl Store {
    /// Takes up to `limit` webhooks that are due. No node gets them again before `until`.
    pub async fn lease_webhooks(
        &self,
        queue: WebhookQueue,
        now: Timestamp,
        until: Timestamp,
        limit: u16,
    ) -> Result<Vec<OutboxMessage>> {
        self.lease(queue.table(), now, until, limit).await
    }

    /// As [`Self::lease_webhooks`], for notices.
    pub async fn lease_notices(
        &self,
        now: Timestamp,
        until: Timestamp,
        limit: u16,
    ) -> Result<Vec<OutboxMessage>> {
        self.lease(NOTICES, now, until, limit).await
    }

    async fn lease(
        &self,
        table: &'static str,
        now: Timestamp,
        until: Timestamp,
        limit: u16,
    ) -> Result<Vec<OutboxMessage>> {
        // An idle outbox costs a read, and no commit.
        let any = query(format!("SELECT id FROM {table} WHERE due_at <= $1 LIMIT 1")).bind(millis(now));
        if self.read().await?.rows(any).await?.is_empty() {
            return Ok(Vec::new());
        }
        let sql = format!(
            "UPDATE {table} SET due_at = $1, attempts = attempts + 1 \
             WHERE id IN (SELECT id FROM {table} WHERE due_at <= $2 ORDER BY due_at LIMIT $3) \
             RETURNING id, body, created_at, attempts"
        );
        let mut tx = self.begin_on(None, Some(Digest::of_parts(&[b"procura outbox"]))).await?;
        let rows = tx.rows(query(sql).bind(millis(until)).bind(millis(now)).bind(i64::from(limit))).await?;
        tx.commit().await?;
        rows.iter().map(|row| OutboxMessage::from_row(table, row)).collect()
    }

    /// Ends a lease. The message is due again at `retry_at`, or else is deleted.
    pub async fn settle_message(&self, message: &OutboxMessage, retry_at: Option<Timestamp>) -> Result<()> {
        let table = message.table;
        let statement = match retry_at {
            // A node that outstayed its lease must not cut the next one short.
            Some(at) => query(format!("UPDATE {table} SET due_at = $1 WHERE id = $2 AND attempts = $3"))
                .bind(millis(at))
                .bind(message.id.as_str())
                .bind(message.attempts),
            None => query(format!("DELETE FROM {table} WHERE id = $1")).bind(message.id.as_str()),
        };
        let mut tx = self.begin_optimistic().await?;
        tx.defer(statement);
        tx.commit().await
    }
}
