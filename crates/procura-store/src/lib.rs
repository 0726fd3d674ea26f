//! Procura's state, on SQLite or PostgreSQL.
//!
//! Reads go to a pool. Every write goes through [`commit`], where one transaction and one flush serve
//! all who are waiting. A [`Permit`] comes only from there.

mod activity;
mod app_keys;
mod audit;
pub mod backup;
mod chains;
mod commit;
mod connection;
mod desk;
mod dialect;
mod disputes;
mod erase;
mod grants;
mod log;
mod login_histories;
mod mandates;
mod open;
mod operations;
mod outbox;
mod postgres;
mod register;
mod schema;
mod seal;
mod search;
mod sign_in;
mod sql;
mod sqlite;
mod turnstile;

use procura_formats::Digest;
use procura_rules::bank::WriteAttempt;
use procura_rules::operation::Launch;
use procura_rules::record::RecordEntry;
use procura_rules::{Cleared, CustomerId};

pub use crate::activity::ActivityCounts;
pub use crate::audit::{AuthorityTable, PlacedRecord, StoredHead};
pub use crate::commit::Tx;
use crate::commit::{Queue, Writer};
pub use crate::connection::Connection;
pub use crate::log::LogBatch;
pub use crate::open::Database;
pub use crate::outbox::{Announce, OutboxMessage};
pub use crate::schema::FORMAT;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The grant or the register changed after the decision read it. Nothing was written; read it again and decide anew.
    #[error("the grant or the register has changed")]
    Stale,
    /// A write that fails this way may yet have been committed.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error("a stored body is damaged")]
    Damaged,
}

impl StoreError {
    fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

pub type Result<T> = std::result::Result<T, StoreError>;

/// Leave to do one piece of work at the bank. Its record is on disk. It is boxed for the reason that [`Cleared`] is.
#[derive(Debug)]
#[must_use]
pub struct Permit<W>(Box<(RecordEntry, W)>);

impl<W> Permit<W> {
    /// The work, and the record that it was admitted under.
    pub fn into_parts(self) -> (RecordEntry, W) {
        *self.0
    }
}

#[derive(Clone, Debug)]
pub struct Store {
    dialect: &'static dialect::Dialect,
    readers: connection::Pool,
    writer: Writer,
}

impl Store {
    /// A connection to read from. Let it go before waiting on anything else.
    pub async fn read(&self) -> Result<Connection> {
        self.readers.reader().await
    }

    /// Commits a record, provided that its grant is still as the decision saw it.
    pub async fn record(&self, entry: &RecordEntry) -> Result<()> {
        self.writer.record(entry).await
    }

    pub async fn admit<W>(&self, cleared: Cleared<W>) -> Result<Permit<W>> {
        self.record(cleared.entry()).await?;
        Ok(Permit(Box::new(cleared.into_parts())))
    }

    /// A transaction under the customer's lock, which covers their grants, operations and keys on every
    /// node. All other writes wait while it is held, so wait on nothing but the transaction itself.
    pub async fn begin(&self, customer: &CustomerId) -> Result<Tx> {
        self.begin_on(Some(customer), None).await
    }

    /// As [`Self::begin`], ahead of every call that waits. It is for taking authority away.
    pub async fn begin_urgent(&self, customer: &CustomerId) -> Result<Tx> {
        self.writer.begin(Queue::Urgent, Some(customer.clone()), None).await
    }

    /// As [`Self::begin_urgent`], and it may also write to the chains that are no customer's. It is for the staff's work.
    pub async fn begin_shared(&self, customer: Option<&CustomerId>) -> Result<Tx> {
        self.writer.begin(Queue::Urgent, customer.cloned(), Some(commit::SHARED)).await
    }

    /// A transaction under the lock of a customer, of a ticket or one-time value, of both, or of neither.
    pub async fn begin_on(&self, customer: Option<&CustomerId>, key: Option<Digest>) -> Result<Tx> {
        self.writer.begin(Queue::Ordinary, customer.cloned(), key).await
    }

    /// For [`Tx::sweep`]. Two nodes that deleted the same rows could deadlock.
    pub async fn begin_sweep(&self) -> Result<Tx> {
        self.begin_on(None, Some(Digest::of_parts(&[b"procura sweep"]))).await
    }
}

impl Tx {
    /// Commits the start of an attempt.
    pub async fn launch<'r>(mut self, launch: Launch<'r>) -> Result<Permit<WriteAttempt<'r>>> {
        let (step, entry, work) = launch.into_parts();
        self.apply(step).await?;
        self.commit().await?;
        Ok(Permit(Box::new((entry, work))))
    }
}
