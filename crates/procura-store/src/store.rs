//! The handle through which a node reads and writes.

use procura_formats::Digest;
use procura_rules::record::RecordEntry;
use procura_rules::{Cleared, CustomerId};

use crate::commit::{self, CommitQueue, GroupCommit};
use crate::db::connection::ConnectionPool;
use crate::db::dialect::Dialect;
use crate::{Connection, Permit, Result, Tx};

#[derive(Clone, Debug)]
pub struct Store {
    pub(crate) dialect: &'static Dialect,
    pub(crate) readers: ConnectionPool,
    pub(crate) writer: GroupCommit,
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
        self.writer.begin(CommitQueue::Urgent, Some(customer.clone()), None).await
    }

    /// As [`Self::begin_urgent`], and it may also write to the chains that are no customer's. It is for the staff's work.
    pub async fn begin_shared(&self, customer: Option<&CustomerId>) -> Result<Tx> {
        self.writer.begin(CommitQueue::Urgent, customer.cloned(), Some(commit::SHARED_LOCK)).await
    }

    /// A transaction under the lock of a customer, of a ticket or one-time value, of both, or of neither.
    pub async fn begin_on(&self, customer: Option<&CustomerId>, key: Option<Digest>) -> Result<Tx> {
        self.writer.begin(CommitQueue::Ordinary, customer.cloned(), key).await
    }

    /// For [`Tx::sweep`]. Two nodes that deleted the same rows could deadlock.
    pub async fn begin_sweep(&self) -> Result<Tx> {
        self.begin_on(None, Some(Digest::of_parts(&[b"procura sweep"]))).await
    }
}
