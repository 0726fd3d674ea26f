//! The handle through which a node reads and writes.

use std::sync::{Arc, Mutex, PoisonError};

use procura_formats::Digest;
use procura_formats::request_proof::ReplayMarker;
use procura_rules::record::RecordEntry;
use procura_rules::{Cleared, CustomerId};

use crate::commit::{Locks, Priority, SHARED_LOCK, Transactions};
use crate::db::pool::ConnectionPool;
use crate::{Connection, Database, OneTimeValue, Permit, Result, Round, StoreError, Tx};

/// Procura's state, as one process sees it. Clones share their connections and their group commit.
#[derive(Clone, Debug)]
pub struct Store {
    pub(crate) database: Arc<Database>,
    pub(crate) readers: ConnectionPool,
    pub(crate) transactions: Arc<Transactions>,
    /// Why this node's latest heartbeat found the store unfit to serve from, if it did.
    pub(crate) unfit: Arc<Mutex<Option<StoreError>>>,
}

impl Store {
    /// Gives a way to read. It holds a connection only during each query.
    pub async fn read(&self) -> Result<Connection> {
        let unfit = self.unfit.lock().unwrap_or_else(PoisonError::into_inner).clone();
        unfit.map_or_else(|| Ok(Connection::pooled(&self.readers)), Err)
    }

    /// Commits a record, provided that its grant is still as the decision saw it.
    pub async fn record(&self, entry: &RecordEntry) -> Result<()> {
        self.transactions.record(entry).await
    }

    /// Commits the record of a call that was allowed, and turns the decision into the [`Permit`] that the bank's client
    /// needs.
    pub async fn admit<W>(&self, cleared: Cleared<W>) -> Result<Permit<W>> {
        self.record(cleared.entry()).await?;
        Ok(Permit(Box::new(cleared.into_parts())))
    }

    /// Uses up a value that works once on any node. Fails with [`StoreError::Replayed`] if it was used before.
    pub async fn spend(&self, kind: OneTimeValue, marker: ReplayMarker) -> Result<()> {
        let mut tx = self.begin_optimistic().await?;
        tx.spend(kind, marker);
        tx.commit().await
    }

    /// Begins a locked transaction under the customer's lock, which covers their grants, operations and keys on every
    /// node.
    pub async fn begin(&self, customer: &CustomerId) -> Result<Tx> {
        self.begin_on(Some(customer), None).await
    }

    /// As [`Self::begin`], but ahead of every call that waits. Use it to take authority away, as a disconnect does.
    pub async fn begin_urgent(&self, customer: &CustomerId) -> Result<Tx> {
        self.transactions.begin_locked(Locks::for_chains_of(Some(customer)), Priority::Urgent).await
    }

    /// As [`Self::begin_urgent`], for work by staff. The transaction may also write to the chains that belong to no
    /// customer.
    pub async fn begin_shared(&self, customer: Option<&CustomerId>) -> Result<Tx> {
        let locks = Locks { customer: customer.cloned(), key: Some(SHARED_LOCK) };
        self.transactions.begin_locked(locks, Priority::Urgent).await
    }

    /// Begins a locked transaction under the lock of a customer, of a key, or of both. The key may be that of an
    /// expiring value, or any hash that names a job which only one node may do at a time.
    pub async fn begin_on(&self, customer: Option<&CustomerId>, key: Option<Digest>) -> Result<Tx> {
        self.transactions.begin_locked(Locks { customer: customer.cloned(), key }, Priority::Ordinary).await
    }

    /// Begins one round of a transaction on a customer's operations. The first rounds are optimistic, so the caller may
    /// sign, and holds up no other customer while it does.
    pub async fn begin_round(&self, customer: &CustomerId, round: Round) -> Result<Tx> {
        self.begin_round_on(Locks::for_chains_of(Some(customer)), round).await
    }

    /// As [`Self::begin_round`], for what may belong to no customer. That takes the shared lock. So does
    /// `is_shared`, as for work by staff, which is recorded in their own chain too.
    pub async fn begin_round_for(
        &self,
        customer: Option<&CustomerId>,
        is_shared: bool,
        round: Round,
    ) -> Result<Tx> {
        let key = (is_shared || customer.is_none()).then_some(SHARED_LOCK);
        self.begin_round_on(Locks { customer: customer.cloned(), key }, round).await
    }

    async fn begin_round_on(&self, locks: Locks, round: Round) -> Result<Tx> {
        if round.is_optimistic() {
            self.transactions.begin_optimistic(self.read().await?, locks).await
        } else {
            self.transactions.begin_locked(locks, Priority::Ordinary).await
        }
    }

    /// Begins an optimistic transaction with no locks. If it writes what it has read, it must name its locks with
    /// [`Tx::lock_at_commit`], and run under [`crate::retry_on_conflict`].
    pub async fn begin_optimistic(&self) -> Result<Tx> {
        self.transactions.begin_optimistic(self.read().await?, Locks::default()).await
    }

    /// Begins a transaction for [`Tx::sweep`]. Sweeps share a lock, since two nodes that deleted the same rows could
    /// deadlock.
    pub async fn begin_sweep(&self) -> Result<Tx> {
        self.begin_on(None, Some(Digest::of_parts(&[b"procura sweep"]))).await
    }
}
