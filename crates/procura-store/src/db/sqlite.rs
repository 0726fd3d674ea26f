//! SQLite: its file, a pool of connections to it, and running a statement. A statement runs on the thread that asks.

use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::config::DbConfig;
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{ErrorCode, OpenFlags};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::db::pool::take_slot;
use crate::db::sql::{Blob, QueryOutput, Row, RowVisitor, SqlParameter, SqlQuery, SqlValue};
use crate::{Result, StoreError};

/// `FULL` flushes the log at each commit; `NORMAL` can lose the last commits to a power cut. `write_ahead_log` copies
/// the log into the file, so no commit does. The cache grows to hold what a batch changes, and shrinks after it.
const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; \
                        PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; \
                        PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 134217728; \
                        PRAGMA cache_spill = 2000";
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

/// Goes back to its pool when it is dropped, after any open transaction has been undone.
#[derive(Debug)]
pub(crate) struct SqliteConnection {
    connection: Option<rusqlite::Connection>,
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
        let slot = take_slot(&self.slots).await?;
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let connection = match (idle, Arc::clone(self)) {
            (Some(connection), _) => connection,
            (None, pool) => on_blocking_thread(move || pool.connect()).await?,
        };
        Ok(SqliteConnection { connection: Some(connection), pool: Arc::clone(self), _slot: slot })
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
        // Closing the connection undoes a transaction that cannot be rolled back.
        let is_clean = |connection: &rusqlite::Connection| {
            connection.is_autocommit() || connection.execute_batch("ROLLBACK").is_ok()
        };
        let reusable = self.connection.take().filter(is_clean);
        self.pool.idle.lock().unwrap_or_else(PoisonError::into_inner).extend(reusable);
    }
}

impl SqliteConnection {
    fn connection(&self) -> Result<&rusqlite::Connection> {
        self.connection.as_ref().ok_or_else(|| StoreError::internal("the connection is closed"))
    }

    pub(crate) fn script(&self, sql: &str) -> Result<()> {
        Ok(self.connection()?.execute_batch(sql)?)
    }

    /// Runs statements in order, up to the first that fails.
    pub(crate) fn run_all(&self, queries: &[SqlQuery]) -> Result<Vec<QueryOutput>> {
        queries.iter().map(|query| self.run(query)).collect()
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

    fn run(&self, query: &SqlQuery) -> Result<QueryOutput> {
        // SQLite takes `$1` for a name, and `?1` for a position.
        let mut statement = self.connection()?.prepare_cached(&query.sql.replace('$', "?"))?;
        let items = query.parameters.iter().find_map(|parameter| match parameter {
            SqlParameter::List(_, values) => Some(values.len()),
            SqlParameter::One(..) => None,
        });
        let mut output = QueryOutput::default();
        for item in 0..items.unwrap_or(1) {
            for (position, parameter) in (1..).zip(&query.parameters) {
                let value = match parameter {
                    SqlParameter::One(_, value) => Some(value),
                    SqlParameter::List(_, values) => values.get(item),
                };
                statement.raw_bind_parameter(position, value)?;
            }
            if statement.column_count() == 0 {
                output.changed += statement.raw_execute()? as u64;
                continue;
            }
            for row in statement.raw_query().mapped(cells) {
                output.rows.push(row?);
            }
        }
        Ok(output)
    }
}

impl rusqlite::ToSql for SqlValue {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Self::Null => ValueRef::Null,
            Self::Number(number) => ValueRef::Integer(*number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Bytes(Blob(bytes)) => ValueRef::Blob(bytes),
        }))
    }
}

fn cells(row: &rusqlite::Row<'_>) -> rusqlite::Result<Row> {
    let cell = |column: usize| match row.get_ref(column)? {
        ValueRef::Null => Ok(SqlValue::Null),
        ValueRef::Integer(number) => Ok(SqlValue::Number(number)),
        ValueRef::Blob(bytes) => Ok(SqlValue::Bytes(bytes.into())),
        _ => row.get(column).map(SqlValue::Text),
    };
    (0..row.as_ref().column_count()).map(cell).collect()
}
