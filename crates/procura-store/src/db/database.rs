//! Which database to use, and connecting to it.

use std::fmt;
use std::path::PathBuf;

use crate::db::pool::ConnectionSource;
use crate::db::sql::{number, query};
use crate::db::write_ahead_log::log_path;
use crate::db::writer_file_lock::WriterFileLock;
use crate::db::{postgres, sqlite};
use crate::{Connection, Result, StoreError};

/// Where a store is kept.
#[derive(Clone, PartialEq, Eq)]
pub enum Database {
    /// A SQLite file, by its path.
    Sqlite(PathBuf),
    /// A PostgreSQL database, by its URL. The URL may hold a password, so `Debug` does not show it.
    Postgres(String),
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "SQLite at {}", path.display()),
            Self::Postgres(_) => f.write_str("PostgreSQL"),
        }
    }
}

impl Database {
    /// The names of the PostgreSQL settings that are off and so let a power cut undo a commit. Only the server's
    /// administrator can turn them on.
    pub async fn unsafe_settings(&self) -> Result<Vec<String>> {
        let Self::Postgres(_) = self else { return Ok(Vec::new()) };
        self.connect().await?.texts(query(postgres::UNSAFE_SETTINGS)).await
    }

    /// Fails if the database is read-only, as a standby is.
    pub async fn check_writable(&self) -> Result<()> {
        let mut connection = self.connect().await?;
        let server = connection.row(query(connection.dialect.describe_server)).await?.unwrap_or_default();
        if number(&server, 1)? == 0 { Ok(()) } else { Err(StoreError::ReadOnly) }
    }

    /// A connection for one job, which is closed afterwards. Whatever it leaves uncommitted is undone.
    pub(crate) async fn connect(&self) -> Result<Connection> {
        let lock = self.writer_file_lock()?;
        let pool = self.source(1)?.pool(1);
        self.check_server().await?;
        // The first connection to a SQLite file sets up its log, which two must not do at once.
        let is_new = matches!(self, Self::Sqlite(path) if !log_path(path).exists());
        let connecting = Connection::held(&pool);
        let mut connection = if is_new { lock.while_locked(connecting).await? } else { connecting.await? };
        // Text that the encoding lacks would fail a whole batch, and any agent can send some.
        if let Self::Postgres(_) = self
            && let Some(encoding) = connection.texts(query(postgres::NARROW_ENCODING)).await?.pop()
        {
            return Err(StoreError::Misconfigured(format!(
                "its encoding is {encoding}. Create the database with ENCODING 'UTF8'"
            )));
        }
        Ok(connection)
    }

    pub(crate) fn writer_file_lock(&self) -> Result<WriterFileLock> {
        if let Self::Sqlite(path) = self { WriterFileLock::beside(path) } else { Ok(WriterFileLock::NONE) }
    }

    /// Fails unless the URL leads to one primary, and to a session of its own for each connection.
    async fn check_server(&self) -> Result<()> {
        let Self::Postgres(url) = self else { return Ok(()) };
        let pool = postgres::PostgresPool::new(url)?;
        pool.check_one_primary().await?;
        pool.check_sessions().await
    }

    /// A new source of connections. On SQLite it opens at most `size`, and one of size 1 is tuned for writing.
    pub(crate) fn source(&self, size: u32) -> Result<ConnectionSource> {
        match self {
            Self::Sqlite(path) => sqlite::SqlitePool::new(path, size).map(ConnectionSource::Sqlite),
            Self::Postgres(url) => postgres::PostgresPool::new(url).map(ConnectionSource::Postgres),
        }
    }
}
