//! What callers hand to the group commit, and how they get its answer.

use std::time::Duration;

use procura_formats::Digest;
use procura_rules::CustomerId;
use tokio::sync::{OwnedMappedMutexGuard, oneshot};

use super::append::PreparedRecord;
use crate::{Connection, Result, StoreError, Tx};

const MAX_WAIT: Duration = Duration::from_secs(15);

/// The one connection that writes, while somebody has exclusive use of it.
pub(super) type WriterConnection = OwnedMappedMutexGuard<Option<Connection>, Connection>;
/// Where the group commit reports that a write is on disk.
pub(super) type Ack = oneshot::Sender<Result<()>>;

/// One piece of work for the group commit.
pub(super) enum CommitJob {
    Record(Box<PreparedRecord>, Ack),
    Turn(TurnRequest),
}

/// A request to borrow the writing connection for one transaction.
pub(super) struct TurnRequest {
    /// The customer whose lock it needs.
    pub(super) customer: Option<CustomerId>,
    /// Another lock that it needs.
    pub(super) key: Option<Digest>,
    /// Where to send the transaction when its turn has come.
    pub(super) lend: oneshot::Sender<Result<Tx>>,
}

/// Waits until the caller's transaction may begin. Nothing has been written yet, whatever goes wrong.
pub(super) async fn wait_for_turn(receiver: oneshot::Receiver<Result<Tx>>) -> Result<Tx> {
    match tokio::time::timeout(MAX_WAIT, receiver).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(StoreError::TransactionAborted),
        Err(_) => Err(StoreError::Busy("the writes ahead of this transaction took too long".to_owned())),
    }
}

/// Waits until a write is on disk. A batch can fail after its `COMMIT` has reached the database, so silence does not
/// mean that nothing was written.
pub(super) async fn wait_for_commit(receiver: oneshot::Receiver<Result<()>>) -> Result<()> {
    match tokio::time::timeout(MAX_WAIT, receiver).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(StoreError::CommitUnconfirmed("the transaction failed")),
        Err(_) => Err(StoreError::CommitUnconfirmed("the commit took too long")),
    }
}
