//! A fair way for processes to take turns at writing a SQLite file. SQLite keeps no queue for its own lock: a waiting
//! process only retries now and then, so a busy node could keep the command line's disconnect out for good. Each writer
//! therefore holds this lock while it waits for SQLite's, which makes the busy node wait behind it.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::db::pool::QUERY_TIMEOUT;
use crate::{Result, StoreError};

const TRY_EVERY: Duration = Duration::from_millis(1);

/// A lock on a file beside the SQLite database. It holds `None` on PostgreSQL, whose own locks are fair.
#[derive(Debug)]
pub(crate) struct WriterFileLock(Option<LockFile>);

#[derive(Debug)]
struct LockFile {
    file: File,
    path: PathBuf,
}

impl WriterFileLock {
    pub(crate) const NONE: Self = Self(None);

    pub(crate) fn beside(database: &Path) -> Result<Self> {
        let mut path = database.to_owned();
        path.as_mut_os_string().push("-turn");
        let opened = File::options().mode(0o600).create(true).append(true).open(&path);
        let file = opened.map_err(|error| {
            StoreError::file(
                &path,
                format!("{error}. Check that the directory of `store.sqlite` exists, and is writable"),
            )
        })?;
        Ok(Self(Some(LockFile { file, path })))
    }

    /// Keeps every other writer from beginning until `work` is done.
    pub(crate) async fn while_locked<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.while_locked_within(QUERY_TIMEOUT, work).await
    }

    /// As [`Self::while_locked`], but waits for the lock for up to `patience`.
    pub(crate) async fn while_locked_within<T>(
        &self,
        patience: Duration,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(LockFile { file, path }) = &self.0 else { return work.await };
        let start = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if start.elapsed() < patience => {
                    tokio::time::sleep(TRY_EVERY).await
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(StoreError::Busy("another process keeps the database locked".to_owned()));
                }
                Err(TryLockError::Error(error)) => return Err(StoreError::file(path, error)),
            }
        }
        let done = work.await;
        file.unlock().map_err(|error| StoreError::file(path, error)).and(done)
    }
}
