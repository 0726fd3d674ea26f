//! Taking turns at a SQLite file, between processes.
//!
//! SQLite keeps no queue: whoever waits for its lock only tries again now and then, and a busy node could keep the
//! command line's disconnect out for good. So each writer holds this while it waits, and the busy one must stop here.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::db::connection::QUERY_TIMEOUT;
use crate::{Result, StoreError};

const TRY_EVERY: Duration = Duration::from_millis(1);

/// `None` on PostgreSQL, whose locks are fair.
#[derive(Debug)]
pub(crate) struct WriterFileLock(Option<File>);

impl WriterFileLock {
    pub(crate) const NONE: Self = Self(None);

    pub(crate) fn beside(database: &Path) -> Result<Self> {
        let mut path = database.as_os_str().to_owned();
        path.push("-turn");
        let mut options = File::options();
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let opened = options.create(true).append(true).open(&path);
        opened
            .map(|file| Self(Some(file)))
            .map_err(|error| StoreError::unavailable(format!("{}: {error}", path.display())))
    }

    /// Keeps every other writer from beginning until `work` is done.
    pub(crate) async fn while_locked<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(file) = &self.0 else { return work.await };
        let start = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if start.elapsed() < QUERY_TIMEOUT => {
                    tokio::time::sleep(TRY_EVERY).await
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(StoreError::unavailable("another process keeps it locked"));
                }
                Err(TryLockError::Error(error)) => return Err(StoreError::unavailable(error)),
            }
        }
        let done = work.await;
        file.unlock().map_err(StoreError::unavailable).and(done)
    }
}
