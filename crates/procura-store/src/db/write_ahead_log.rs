//! Keeping SQLite's write-ahead log short, without stalling the commits.
//!
//! SQLite starts its log afresh only once all of it has been copied into the database file. By default a commit does
//! that copying, and every write waits. Here another connection copies while the commits go on, and the writer copies
//! only the last few pages.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use tokio::sync::Semaphore;

use crate::db::pool::{ConnectionPool, ReadCost};
use crate::db::sql::{number, query};
use crate::{Connection, Result, StoreError};

/// Copies as much as no reader still needs, and waits for nobody.
const COPY: &str = "PRAGMA wal_checkpoint(PASSIVE)";
const PAGE_BYTES: u64 = 4096;
/// With a long log, many changes to one page are copied as one.
const COPY_FROM_PAGES: i64 = 16_000;
/// The writer copies this many pages in about the time of a commit.
const FEW_PAGES: i64 = 300;
/// If the log gets this long, the copying cannot keep up. The writer then takes it over, which slows the writes.
const WRITER_COPIES_FROM_PAGES: i64 = 32_000;
/// A reader that stays open keeps the log from being copied. At this length, 2 GiB, writes are refused.
pub(crate) const MAX_PAGES: i64 = 524_288;

/// The file that holds a database's log.
pub(crate) fn log_path(database: &Path) -> PathBuf {
    let mut path = database.to_owned();
    path.as_mut_os_string().push("-wal");
    path
}

/// Whether the log has reached half its limit, at which a long read should give up.
pub(crate) fn is_half_full(database: &Path) -> bool {
    log_path(database).metadata().is_ok_and(|log| log.len() / PAGE_BYTES > MAX_PAGES.unsigned_abs() / 2)
}

/// The database's own file, for flushing what has been copied into it.
#[derive(Debug)]
struct DatabaseFile {
    path: PathBuf,
    /// It is never closed, since closing any handle to a file drops all this process's SQLite locks on it.
    handle: OnceLock<std::io::Result<ManuallyDrop<File>>>,
}

impl DatabaseFile {
    /// SQLite flushes the file only in the copy that reaches the log's end. That is the writer's, which would then wait
    /// for every page that the other connection had copied.
    fn flush(&self) -> Result<()> {
        let handle = self.handle.get_or_init(|| File::open(&self.path).map(ManuallyDrop::new));
        let handle = handle.as_ref().map_err(|error| StoreError::file(&self.path, error))?;
        handle.sync_data().map_err(|error| StoreError::file(&self.path, error))
    }
}

/// Looks after one SQLite file's log.
#[derive(Debug)]
pub(crate) struct WriteAheadLog {
    copier: ConnectionPool,
    file: Arc<DatabaseFile>,
    /// Its one permit is held while the other connection copies.
    copying: Arc<Semaphore>,
    max_pages: i64,
}

impl WriteAheadLog {
    pub(crate) fn new(database: &Path, copier: ConnectionPool, max_pages: i64) -> Self {
        let file = Arc::new(DatabaseFile { path: database.to_owned(), handle: OnceLock::new() });
        Self { copier, file, copying: Arc::new(Semaphore::new(1)), max_pages }
    }

    /// Starts or finishes the copying of a long log. Call it on the writing connection, before each transaction.
    pub(crate) async fn make_room(&self, writer: &mut Connection) -> Result<()> {
        let (pages, uncopied) = checkpoint(writer, "PRAGMA wal_checkpoint(NOOP)").await?;
        if pages < COPY_FROM_PAGES.min(self.max_pages) || uncopied == 0 {
            return Ok(());
        }
        if pages >= WRITER_COPIES_FROM_PAGES.min(self.max_pages) {
            let _copying = self.copying.acquire().await;
            let (pages, uncopied) = checkpoint(writer, COPY).await?;
            return if pages >= self.max_pages && uncopied > 0 { Err(StoreError::LogFull) } else { Ok(()) };
        }
        let Ok(copying) = Arc::clone(&self.copying).try_acquire_owned() else { return Ok(()) };
        if uncopied <= FEW_PAGES {
            return checkpoint(writer, COPY).await.map(drop);
        }
        let copier = self.copier.clone();
        let file = Arc::clone(&self.file);
        let copy = async move {
            copier.run(vec![query(COPY)], ReadCost::Long).await?;
            tokio::task::spawn_blocking(move || file.flush()).await.map_err(StoreError::internal)?
        };
        tokio::spawn(async move {
            if let Err(error) = copy.await {
                tracing::error!(%error, "the write-ahead log was not copied into the database");
            }
            drop(copying);
        });
        Ok(())
    }
}

/// Runs a checkpoint, and returns the log's length and how much of it is still to be copied, in pages.
async fn checkpoint(connection: &mut Connection, sql: &'static str) -> Result<(i64, i64)> {
    let row = connection.row(query(sql)).await?.unwrap_or_default();
    let pages = number(&row, 1)?;
    Ok((pages, pages - number(&row, 2)?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Database;

    #[tokio::test]
    async fn a_reader_that_stays_open_stops_the_writes_before_the_disk_is_full() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::Sqlite(folder.path().join("db"));
        let log = WriteAheadLog::new(&folder.path().join("db"), database.source(2).unwrap().pool(1), 100);
        let mut writer = database.connect().await.unwrap();
        let mut reader = database.connect().await.unwrap();
        writer.script("CREATE TABLE pages (bytes BLOB)").await.unwrap();
        let mut write = async |times: usize| {
            for _ in 0..times {
                log.make_room(&mut writer).await?;
                writer.script("INSERT INTO pages VALUES (zeroblob(40000))").await?;
            }
            Ok(())
        };
        let pages = || log_path(&folder.path().join("db")).metadata().unwrap().len() / PAGE_BYTES;

        assert_eq!(write(50).await, Ok(()));
        reader.script("BEGIN; SELECT COUNT(*) FROM pages").await.unwrap();
        assert_eq!(write(50).await, Err(StoreError::LogFull));
        reader.script("COMMIT").await.unwrap();
        assert_eq!(write(50).await, Ok(()));
        assert!(pages() < 130, "{}", pages());
    }
}
