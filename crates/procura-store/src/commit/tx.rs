//! One caller's transaction, which is a savepoint inside the group commit's.

use std::ops::{Deref, DerefMut};

use procura_formats::Digest;
use procura_rules::CustomerId;
use procura_rules::record::RecordEntry;
use tokio::sync::oneshot;

use super::append::Sealed;
use super::job::{Ack, Lent, answer};
use super::locks::SHARED;
use crate::{Announce, Connection, Result, StoreError};

/// A transaction. Dropping it without [`Tx::commit`] undoes it.
#[derive(Debug)]
pub struct Tx {
    pub(super) connection: Lent,
    pub(super) customer: Option<CustomerId>,
    pub(super) key: Option<Digest>,
    pub(super) announce: Option<Announce>,
    pub(super) finish: oneshot::Sender<Ack>,
}

impl Tx {
    /// Returns once the changes are on disk.
    pub async fn commit(self) -> Result<()> {
        let (ack, acked) = oneshot::channel();
        drop(self.connection);
        self.finish.send(ack).map_err(|_| StoreError::unavailable("the transaction failed"))?;
        answer(acked).await
    }

    /// Fails with [`StoreError::Stale`] if the entry's grant has changed.
    pub async fn record(&mut self, entry: &RecordEntry) -> Result<()> {
        self.record_all(std::slice::from_ref(entry)).await
    }

    /// Those of one step, which are far fewer than a batch has room for.
    pub(crate) async fn record_all(&mut self, entries: &[RecordEntry]) -> Result<()> {
        let mut sealed = Vec::new();
        for entry in entries {
            self.holding(entry.actors.customer())?;
            sealed.push(Sealed::new(entry, self.announce)?);
        }
        self.append(sealed).await?.into_iter().collect()
    }

    /// Everything of a customer's is written under their lock, and the chains of no customer under [`SHARED`].
    pub(crate) fn holding(&mut self, customer: Option<&CustomerId>) -> Result<&mut Connection> {
        if customer.map_or(self.key == Some(SHARED), |_| customer == self.customer.as_ref()) {
            Ok(&mut self.connection)
        } else {
            Err(StoreError::unavailable("this transaction does not hold that customer's lock"))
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
