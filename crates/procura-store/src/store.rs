//! The handle through which a node reads and writes.

use procura_formats::Digest;
use procura_rules::record::RecordEntry;
use procura_rules::{Cleared, CustomerId};

use crate::commit::{self, CommitQueue, GroupCommit};
use crate::db::connection::ConnectionPool;
use crate::db::dialect::Dialect;
use crate::{Connection, Permit, Result, Tx};

/// Procura's state, as one node sees it: a pool of connections that read, and the group commit. Clones share both.
#[derive(Clone, Debug)]
pub struct Store {
    pub(crate) dialect: &'static Dialect,
    pub(crate) readers: ConnectionPool,
    pub(crate) writer: GroupCommit,
}

impl Store {
    /// Takes a connection to read from. The pool is small, so drop the connection before waiting on anything else.
    pub async fn read(&self) -> Result<Connection> {
        self.readers.reader().await
    }

    /// Commits a record, provided that its grant is still as the decision saw it.
    pub async fn record(&self, entry: &RecordEntry) -> Result<()> {
        self.writer.record(entry).await
    }

    /// Commits the record of a call that was allowed, and turns the decision into the [`Permit`] that the bank's client
    /// needs.
    pub async fn admit<W>(&self, cleared: Cleared<W>) -> Result<Permit<W>> {
        self.record(cleared.entry()).await?;
        Ok(Permit(Box::new(cleared.into_parts())))
    }

    /// A transaction under the customer's lock, which covers their grants, operations and keys on every
    /// node. All other writes wait while it is held, so wait on nothing but the transaction itself.
    pub async fn begin(&self, customer: &CustomerId) -> Result<Tx> {
        self.begin_on(Some(customer), None).await
    }

    /// As [`Self::begin`], but ahead of every call that waits. Use it to take authority away, as a disconnect does.
    pub async fn begin_urgent(&self, customer: &CustomerId) -> Result<Tx> {
        self.writer.begin(CommitQueue::Urgent, Some(customer.clone()), None).await
    }

    /// As [`Self::begin_urgent`], for work by staff. The transaction may also write to the chains that belong to no
    /// customer.
    pub async fn begin_shared(&self, customer: Option<&CustomerId>) -> Result<Tx> {
        self.writer.begin(CommitQueue::Urgent, customer.cloned(), Some(commit::SHARED_LOCK)).await
    }

    /// Begins a transaction under the lock of a customer, of a key, of both, or of neither. The key may be that of an
    /// expiring value, or any hash that names a job which only one node may do at a time.
    pub async fn begin_on(&self, customer: Option<&CustomerId>, key: Option<Digest>) -> Result<Tx> {
        self.writer.begin(CommitQueue::Ordinary, customer.cloned(), key).await
    }

    /// Begins a transaction for [`Tx::sweep`]. Sweeps share a lock, since two nodes that deleted the same rows could
    /// deadlock.
    pub async fn begin_sweep(&self) -> Result<Tx> {
        self.begin_on(None, Some(Digest::of_parts(&[b"procura sweep"]))).await
    }
}
