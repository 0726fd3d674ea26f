//! Connecting to a database, setting it to be durable, and migrating it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AnyPool, ConnectOptions, Executor, SqlSafeStr};

use crate::commit::Writer;
use crate::connection::QUERY_TIMEOUT;
use crate::{Announce, Result, Store, StoreError};

const MIGRATIONS: &[(&str, &str)] = &[("tables", include_str!("../migrations/0001_tables.sql"))];

#[derive(Clone, PartialEq, Eq)]
pub enum Database {
    Sqlite(PathBuf),
    /// A URL, which may hold a password.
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

/// The little that differs between the two.
pub(crate) struct Dialect {
    on_connect: &'static str,
    pub(crate) begin: &'static str,
    /// Takes a lock for each number in the list `$1`, in order, until the transaction ends.
    pub(crate) lock: Option<&'static str>,
    readers: u32,
}

/// `FULL` flushes the log at each commit; `NORMAL` can lose the last commits to a power cut.
/// `BEGIN IMMEDIATE` locks the whole file, across processes too.
const SQLITE: Dialect = Dialect {
    on_connect: "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON",
    begin: "BEGIN IMMEDIATE",
    lock: None,
    readers: 4,
};

/// A statement must see what was committed before its lock was granted, hence `READ COMMITTED`.
/// The server's own `synchronous_commit` stands unless it is `off`, since it may be stricter than `on`.
const POSTGRES: Dialect = Dialect {
    on_connect: "SET lock_timeout = '5s'; SET idle_in_transaction_session_timeout = '10s'; \
                 SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
    begin: "BEGIN ISOLATION LEVEL READ COMMITTED",
    lock: Some("SELECT count(pg_advisory_xact_lock(k)) FROM unnest(string_to_array($1, ',')::bigint[]) AS k"),
    readers: 8,
};

impl Store {
    /// Opens the database, creating and migrating its tables as needed.
    pub async fn open(database: &Database) -> Result<Self> {
        Self::open_announcing(database, None).await
    }

    /// As [`Self::open`]. Whatever `announce` says of a record goes into the outbox, in the same commit.
    pub async fn open_announcing(database: &Database, announce: Option<Announce>) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let (url, dialect) = match database {
            Database::Sqlite(path) => (sqlite_url(path)?, &SQLITE),
            Database::Postgres(url) => (url.clone(), &POSTGRES),
        };
        // The parser's message could quote the password.
        let options =
            AnyConnectOptions::from_str(&url).map_err(|_| StoreError::unavailable("its URL is not valid"))?;
        let options = options.disable_statement_logging();

        let writer = pool(&options, dialect, 1).await?;
        let migrations = (1..).zip(MIGRATIONS).map(|(version, (name, sql))| {
            Migration::new(version, (*name).into(), MigrationType::Simple, sql.into_sql_str(), false)
        });
        Migrator::with_migrations(migrations.collect())
            .run(&writer)
            .await
            .map_err(StoreError::unavailable)?;
        Ok(Self {
            readers: pool(&options, dialect, dialect.readers).await?,
            writer: Writer::start(writer, dialect, announce),
        })
    }
}

async fn pool(options: &AnyConnectOptions, dialect: &'static Dialect, size: u32) -> Result<AnyPool> {
    AnyPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(QUERY_TIMEOUT)
        .after_connect(|connection, _| {
            Box::pin(async { connection.execute(dialect.on_connect).await.map(drop) })
        })
        .connect_with(options.clone())
        .await
        .map_err(StoreError::unavailable)
}

/// Creates the file for its owner alone. SQLite gives its log the same mode.
fn sqlite_url(path: &PathBuf) -> Result<String> {
    let failed = |error: std::io::Error| StoreError::unavailable(format!("{}: {error}", path.display()));
    let mut options = std::fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // Closing any handle to an existing file would drop this process's SQLite locks on it.
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(failed(error)),
        _ => {}
    }
    let file = url::Url::from_file_path(std::path::absolute(path).map_err(failed)?);
    Ok(format!("sqlite://{}", file.map_err(|()| StoreError::unavailable("its path is not valid"))?.path()))
}
