//! SQLite: its file, a pool of connections to it, and running a statement. A statement runs on the thread that asks.

use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{ErrorCode, OpenFlags, Statement};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::db::connection::QUERY_TIMEOUT;
use crate::db::sql::{Row, RowVisitor, SqlParameter, SqlQuery, SqlValue};
use crate::{Result, StoreError};

/// `FULL` flushes the log at each commit; `NORMAL` can lose the last commits to a power cut. Each grant has pages
/// of its own, and with a long log many changes to one are copied into the file as one. The cache grows to
/// hold what a batch changes, and shrinks after it.
const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; \
                        PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; \
                        PRAGMA wal_autocheckpoint = 30000; PRAGMA cache_spill = 2000";
/// A reader's cache is emptied by each commit, so only a pool of one, which is the writer's, has much use for it.
const WRITER_CACHE_KIB: i64 = 1024;
const READER_CACHE_KIB: i64 = 256;
const STATEMENTS_KEPT: usize = 128;

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Busy(error.to_string()),
            Some(ErrorCode::CannotOpen) => Self::Unreachable(error.to_string()),
            _ => Self::QueryFailed(error.to_string()),
        }
    }
}

#[derive(Debug)]
pub(crate) struct SqlitePool {
    path: PathBuf,
    size: u32,
    slots: Arc<Semaphore>,
    idle: Mutex<Vec<rusqlite::Connection>>,
}

/// Goes back to its pool when it is dropped, unless it was discarded.
#[derive(Debug)]
pub(crate) struct SqliteConnection {
    connection: Option<rusqlite::Connection>,
    is_discarded: bool,
    pool: Arc<SqlitePool>,
    _slot: OwnedSemaphorePermit,
}

impl SqlitePool {
    /// Creates the file for its owner alone. SQLite gives its log the same mode.
    pub(crate) fn new(path: &Path, size: u32) -> Result<Arc<Self>> {
        let failed = |error: std::io::Error| StoreError::file(path, error);
        // Closing any handle to an existing file would drop this process's SQLite locks on it.
        match std::fs::File::options().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(failed(error)),
            _ => {}
        }
        let path = std::path::absolute(path).map_err(failed)?;
        let slots = Semaphore::new(size as usize);
        Ok(Arc::new(Self { path, size, slots: slots.into(), idle: Mutex::default() }))
    }

    pub(crate) async fn acquire(self: &Arc<Self>) -> Result<SqliteConnection> {
        let slot = tokio::time::timeout(QUERY_TIMEOUT, Arc::clone(&self.slots).acquire_owned()).await;
        let slot = slot.ok().and_then(|slot| slot.ok());
        let slot = slot.ok_or_else(|| StoreError::Busy("no connection came free".to_owned()))?;
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let connection = match (idle, Arc::clone(self)) {
            (Some(connection), _) => connection,
            (None, pool) => on_blocking_thread(move || pool.connect()).await?,
        };
        Ok(SqliteConnection {
            connection: Some(connection),
            is_discarded: false,
            pool: Arc::clone(self),
            _slot: slot,
        })
    }

    fn connect(&self) -> Result<rusqlite::Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = rusqlite::Connection::open_with_flags(&self.path, flags)?;
        connection.execute_batch(SETTINGS).map_err(|error| match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase) => StoreError::file(&self.path, error),
            _ => error.into(),
        })?;
        connection.pragma_update(
            None,
            "cache_size",
            if self.size == 1 { -WRITER_CACHE_KIB } else { -READER_CACHE_KIB },
        )?;
        connection.set_prepared_statement_cache_capacity(STATEMENTS_KEPT);
        // Otherwise SQLite plans some statements anew for each value that is bound.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        Ok(connection)
    }
}

/// Runs work that may wait for the disk on a thread that serves no calls.
pub(crate) async fn on_blocking_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(StoreError::internal)?
}

impl Drop for SqliteConnection {
    fn drop(&mut self) {
        let reusable = self.connection.take().filter(|_| !self.is_discarded);
        self.pool.idle.lock().unwrap_or_else(PoisonError::into_inner).extend(reusable);
    }
}

impl SqliteConnection {
    fn connection(&self) -> Result<&rusqlite::Connection> {
        self.connection.as_ref().ok_or_else(|| StoreError::internal("the connection is closed"))
    }

    pub(crate) fn discard(&mut self) {
        self.is_discarded = true;
    }

    pub(crate) fn script(&self, sql: &str) -> Result<()> {
        Ok(self.connection()?.execute_batch(sql)?)
    }

    pub(crate) fn run(&self, query: &SqlQuery) -> Result<u64> {
        let mut changed = 0;
        self.for_each_item(query, |statement| statement.raw_execute().map(|rows| changed += rows as u64))?;
        Ok(changed)
    }

    pub(crate) fn rows(&self, query: &SqlQuery) -> Result<Vec<Row>> {
        let mut found = Vec::new();
        self.for_each_item(query, |statement| {
            statement.raw_query().mapped(cells).try_for_each(|row| row.map(|row| found.push(row)))
        })?;
        Ok(found)
    }

    pub(crate) fn scan<E: From<StoreError>>(
        &self,
        sql: &str,
        take: &mut RowVisitor<'_, E>,
    ) -> std::result::Result<(), E> {
        let mut statement = self.connection()?.prepare(sql).map_err(StoreError::from)?;
        let names: Vec<_> = statement.column_names().map(str::to_owned).collect();
        statement.raw_query().mapped(cells).try_for_each(|row| take(&names, row.map_err(StoreError::from)?))
    }

    fn for_each_item(
        &self,
        query: &SqlQuery,
        mut step: impl FnMut(&mut Statement<'_>) -> rusqlite::Result<()>,
    ) -> Result<()> {
        // SQLite takes `$1` for a name, and `?1` for a position.
        let mut statement = self.connection()?.prepare_cached(&query.sql.replace('$', "?"))?;
        let items = match query.parameters.first() {
            Some(SqlParameter::Numbers(numbers)) => numbers.len(),
            Some(SqlParameter::Texts(texts)) => texts.len(),
            _ => 1,
        };
        for item in 0..items {
            for (position, parameter) in (1..).zip(&query.parameters) {
                match parameter {
                    SqlParameter::Number(number) => statement.raw_bind_parameter(position, number),
                    SqlParameter::Text(text) => statement.raw_bind_parameter(position, text),
                    SqlParameter::Numbers(numbers) => {
                        statement.raw_bind_parameter(position, numbers.get(item))
                    }
                    SqlParameter::Texts(texts) => statement.raw_bind_parameter(position, texts.get(item)),
                }?;
            }
            step(&mut statement)?;
        }
        Ok(())
    }
}

fn cells(row: &rusqlite::Row<'_>) -> rusqlite::Result<Row> {
    let cell = |column: usize| match row.get_ref(column)? {
        ValueRef::Null => Ok(SqlValue::Null),
        ValueRef::Integer(number) => Ok(SqlValue::Number(number)),
        _ => row.get(column).map(SqlValue::Text),
    };
    (0..row.as_ref().column_count()).map(cell).collect()
}
