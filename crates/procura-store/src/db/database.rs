//! Which database to use, and connecting to it.

use std::fmt;
use std::path::PathBuf;

use crate::db::connection::ConnectionPool;
use crate::db::sql::query;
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

    /// A connection for one job. Whatever it leaves uncommitted is undone.
    pub(crate) async fn connect(&self) -> Result<Connection> {
        let mut connection = self.writer_file_lock()?.while_locked(self.pool(1)?.writer()).await?;
        connection.discard();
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

    pub(crate) fn pool(&self, size: u32) -> Result<ConnectionPool> {
        match self {
            Self::Sqlite(path) => sqlite::SqlitePool::new(path, size).map(ConnectionPool::Sqlite),
            Self::Postgres(url) => postgres::PostgresPool::new(url, size).map(ConnectionPool::Postgres),
        }
    }
}
