//! One caller's transaction.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use procura_formats::Digest;
use procura_formats::request_proof::ReplayMarker;
use procura_rules::record::RecordEntry;
use procura_rules::{Cleared, CustomerId};

use super::append::PreparedRecord;
use super::change::Change;
use super::local_locks::LocalLock;
use super::locks::{Locks, SHARED_LOCK};
use super::{Permit, Transactions};
use crate::db::read_set::Observation;
use crate::db::sql::query;
use crate::{Connection, OneTimeValue, Result, StoreError};

/// A transaction. It has all of [`Connection`]'s methods, and adds those that write. Dropping it without [`Tx::commit`]
/// undoes it. There are two kinds:
///
/// - A *locked* one holds a connection and its locks from the start, and reads its own writes, though not its records.
///   Wait on nothing else while you hold one, since on SQLite every other write waits too.
/// - An *optimistic* one holds neither, and sees none of its own writes. It is sent whole to the group commit, which
///   takes its locks, and refuses it with [`StoreError::Conflict`] if anything that it read has changed.
#[derive(Debug)]
pub struct Tx {
    pub(super) connection: Connection,
    pub(super) locks: Locks,
    pub(super) change: Change,
    pub(super) transactions: Arc<Transactions>,
    pub(super) _turn: Option<LocalLock>,
}

impl Tx {
    /// Returns once the changes are on disk.
    pub async fn commit(mut self) -> Result<()> {
        let Some(reads) = self.connection.reads.take() else {
            self.change.customer = self.locks.customer_number();
            self.write_records().await?;
            return self.transactions.writer.commit(self.connection).await;
        };
        let mut change = Change { statements: self.connection.deferred, ..self.change };
        // One that only spends values rests on nothing that it has read, and so need not wait for any lock.
        if !change.statements.is_empty() || !change.records.is_empty() {
            change.locks = self.locks.numbers();
            change.observations = reads.observations;
            change.customer = self.locks.customer_number().filter(|_| !change.statements.is_empty());
        }
        self.transactions.group.commit(change).await
    }

    /// Commits, with the record of this work, and turns the work into the [`Permit`] that the bank's client needs.
    pub async fn admit<W>(mut self, cleared: Cleared<W>) -> Result<Permit<W>> {
        self.record(cleared.entry())?;
        self.commit().await?;
        Ok(Permit(Box::new(cleared.into_parts())))
    }

    /// Appends a record to its chain, with the commit. That fails with [`StoreError::Stale`] if the entry's grant or the
    /// agent registry has changed since it was read.
    pub fn record(&mut self, entry: &RecordEntry) -> Result<()> {
        self.require_lock(entry.actors.customer())?;
        self.change.records.push(PreparedRecord::new(entry, self.transactions.webhook_builder)?);
        Ok(())
    }

    /// Appends a locked transaction's records now, so that it can read them.
    pub async fn write_records(&mut self) -> Result<()> {
        self.connection.driver()?;
        let change = std::mem::take(&mut self.change);
        self.transactions.writer.stage(&mut self.connection, &change).await
    }

    /// Uses up a value that works once on any node. The commit fails with [`StoreError::Replayed`] if it was used before.
    pub fn spend(&mut self, kind: OneTimeValue, marker: ReplayMarker) {
        self.change.spends.push((kind, marker));
    }

    /// Makes the commit fail with [`StoreError::Stale`] unless the agent registry is still of this version.
    pub fn rely_on_registry(&mut self, version: i64) {
        self.change.registry_version = Some(version);
    }

    /// Names the locks that an optimistic transaction's commit must take, once it knows whose rows it changes.
    pub fn lock_at_commit(&mut self, customer: Option<&CustomerId>, key: Option<Digest>) -> Result<()> {
        if self.connection.reads.is_none() {
            return Err(StoreError::internal("a locked transaction can take no further lock"));
        }
        self.locks = Locks { customer: customer.cloned(), key };
        Ok(())
    }

    /// Lets the commit check one number in place of every read from here on, which must all be of the customer's own
    /// rows. Each transaction that writes under a customer's lock raises their version.
    pub(crate) fn rely_on_customer_version(&mut self) {
        if let Some((reads, lock)) = self.connection.reads.as_mut().zip(self.locks.customer_number()) {
            reads.summary = Some(query("SELECT version FROM customer_versions WHERE lock = $1").bind(lock));
        }
    }

    /// Has an optimistic transaction rely on something that it has not read. Returns false in a locked one.
    pub(crate) fn assume(&mut self, observation: Observation) -> bool {
        self.connection.reads.as_mut().map(|reads| reads.observations.push(observation)).is_some()
    }

    /// Gives the connection only if this transaction has the customer's lock or, for `None`, [`SHARED_LOCK`]. A write
    /// without its lock is a bug, and this turns it into an error.
    pub(crate) fn require_lock(&mut self, customer: Option<&CustomerId>) -> Result<&mut Connection> {
        if customer.map_or(self.locks.key == Some(SHARED_LOCK), |_| customer == self.locks.customer.as_ref())
        {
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
