//! Messages for the bank that are written in the same commit as the change that they report.

use jiff::Timestamp;
use procura_formats::random;
use procura_rules::record::RecordEntry;
use serde::Serialize;
use serde_json::Value;

use crate::Result;
use crate::db::sql::{SqlQuery, json, millis, query};

/// A function that gives the body of the webhook for a record, or `None` if the bank need not hear of it.
pub type WebhookBuilder = fn(&RecordEntry) -> Option<Value>;

/// A webhook or a notice that has its id and body, and is not yet stored.
#[derive(Debug)]
pub(crate) struct NewMessage {
    pub(crate) id: String,
    pub(crate) body: String,
    created_at: Timestamp,
}

impl NewMessage {
    pub(crate) fn new(body: &impl Serialize, created_at: Timestamp) -> Result<Self> {
        let id = format!("msg_{:032x}", u128::from_be_bytes(random::bytes()));
        Ok(Self { id, body: json(body)?, created_at })
    }

    /// The statement that queues this as a webhook in `table`.
    pub(crate) fn queue_in(&self, table: &str) -> SqlQuery {
        let sql = format!(
            "INSERT INTO {table} (id, created_at, due_at, attempts, body) VALUES ($1, $2, $2, 0, $3)"
        );
        query(sql).bind(self.id.as_str()).bind(millis(self.created_at)).bind(self.body.as_str())
    }
}
