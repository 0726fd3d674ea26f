//! What callers hand to the group commit, and how they get its answer.

use std::time::Duration;

use procura_formats::Digest;
use procura_rules::CustomerId;
use tokio::sync::{OwnedMappedMutexGuard, oneshot};

use super::append::PreparedRecord;
use crate::{Connection, Result, StoreError, Tx};

const MAX_WAIT: Duration = Duration::from_secs(15);

pub(super) type WriterConnection = OwnedMappedMutexGuard<Option<Connection>, Connection>;
pub(super) type Ack = oneshot::Sender<Result<()>>;

pub(super) enum CommitJob {
    Record(Box<PreparedRecord>, Ack),
    Turn(Option<CustomerId>, Option<Digest>, oneshot::Sender<Result<Tx>>),
}

pub(super) async fn wait_for<T>(receiver: oneshot::Receiver<Result<T>>) -> Result<T> {
    match tokio::time::timeout(MAX_WAIT, receiver).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(StoreError::unavailable("the transaction failed")),
        Err(_) => Err(StoreError::unavailable("the commit took too long")),
    }
}
