//! One caller's transaction, which is a savepoint inside the group commit's.

use std::ops::{Deref, DerefMut};

use procura_formats::Digest;
use procura_rules::CustomerId;
use procura_rules::record::RecordEntry;
use tokio::sync::oneshot;

use super::append::PreparedRecord;
use super::job::{Ack, WriterConnection, wait_for_commit};
use super::locks::SHARED_LOCK;
use crate::{Connection, Result, StoreError, WebhookBuilder};

/// A transaction, which holds the locks that it was begun with. It has all of [`Connection`]'s methods, and adds those
/// that write. Dropping it without [`Tx::commit`] undoes it.
#[derive(Debug)]
pub struct Tx {
    pub(super) connection: WriterConnection,
    pub(super) customer: Option<CustomerId>,
    pub(super) key: Option<Digest>,
    pub(super) webhook_builder: Option<WebhookBuilder>,
    pub(super) finish: oneshot::Sender<Ack>,
}

impl Tx {
    /// Returns once the changes are on disk.
    pub async fn commit(self) -> Result<()> {
        let (ack, acked) = oneshot::channel();
        drop(self.connection);
        self.finish.send(ack).map_err(|_| StoreError::TransactionAborted)?;
        wait_for_commit(acked).await
    }

    /// Appends a record to its chain. Fails with [`StoreError::Stale`] if the entry's grant has changed since it was
    /// read.
    pub async fn record(&mut self, entry: &RecordEntry) -> Result<()> {
        self.record_all(std::slice::from_ref(entry)).await
    }

    /// Appends the records of one step of an operation. There must be no more than fit in one batch.
    pub(crate) async fn record_all(&mut self, entries: &[RecordEntry]) -> Result<()> {
        let mut prepared = Vec::new();
        for entry in entries {
            self.require_lock(entry.actors.customer())?;
            prepared.push(PreparedRecord::new(entry, self.webhook_builder)?);
        }
        self.append(prepared).await?.into_iter().collect()
    }

    /// Gives the connection only if this transaction holds the customer's lock or, for `None`, [`SHARED_LOCK`]. A write
    /// without its lock is a bug, and this turns it into an error.
    pub(crate) fn require_lock(&mut self, customer: Option<&CustomerId>) -> Result<&mut Connection> {
        if customer.map_or(self.key == Some(SHARED_LOCK), |_| customer == self.customer.as_ref()) {
            Ok(&mut self.connection)
        } else {
            Err(StoreError::internal("this transaction does not hold that customer's lock"))
        }
    }
}

impl Deref for Tx {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}
