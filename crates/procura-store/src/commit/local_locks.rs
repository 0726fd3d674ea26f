//! Letting one node's transactions for the same customer take turns before they reach the database. They then neither
//! spoil one another's reads, nor each hold a connection while they wait for the same lock.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;

use crate::{Result, StoreError};

const MAX_WAIT: Duration = Duration::from_secs(15);

type Queue = Arc<tokio::sync::Mutex<()>>;

/// A queue for each lock that somebody holds or waits for, by the lock's number.
#[derive(Debug, Default)]
pub(super) struct LocalLocks(Mutex<HashMap<i64, Queue>>);

/// A place in one of those queues. The queue is forgotten when the last place is given up.
#[derive(Debug)]
pub(super) struct LocalLock {
    all: Arc<LocalLocks>,
    number: i64,
    held: Option<OwnedMutexGuard<()>>,
}

impl LocalLocks {
    pub(super) async fn take(self: &Arc<Self>, number: i64) -> Result<LocalLock> {
        let mut place = LocalLock { all: Arc::clone(self), number, held: None };
        let queue =
            Arc::clone(self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(number).or_default());
        let late = |_| StoreError::Busy("the transactions ahead of this one took too long".to_owned());
        place.held = Some(tokio::time::timeout(MAX_WAIT, queue.lock_owned()).await.map_err(late)?);
        Ok(place)
    }
}

impl Drop for LocalLock {
    fn drop(&mut self) {
        self.held = None;
        let mut queues = self.all.0.lock().unwrap_or_else(PoisonError::into_inner);
        if queues.get(&self.number).is_some_and(|queue| Arc::strong_count(queue) == 1) {
            queues.remove(&self.number);
        }
    }
}
