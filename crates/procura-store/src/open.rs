//! Opening a database, and migrating it.

use std::fmt;
use std::path::PathBuf;

use crate::commit::Writer;
use crate::connection::Pool;
use crate::schema::{SCHEMA, Schema};
use crate::sql::query;
use crate::turnstile::Turnstile;
use crate::{Announce, Connection, Result, Store, StoreError, postgres, sqlite};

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

impl Database {
    /// Whether a store has been made there. This makes none.
    pub async fn has_store(&self) -> Result<bool> {
        Ok(self.format().await? > 0)
    }

    /// That of the store there, or 0. This migrates nothing.
    pub async fn format(&self) -> Result<usize> {
        if matches!(self, Self::Sqlite(path) if !path.exists()) {
            return Ok(0);
        }
        self.connect().await?.format(SCHEMA).await
    }

    /// The server's settings that are off, and so let a power cut undo a commit. No client can turn them on.
    pub async fn unsafe_settings(&self) -> Result<Vec<String>> {
        let Self::Postgres(_) = self else { return Ok(Vec::new()) };
        self.connect().await?.texts(query(postgres::UNSAFE_SETTINGS)).await
    }

    /// A connection for one job. Whatever it leaves uncommitted is undone.
    pub(crate) async fn connect(&self) -> Result<Connection> {
        let mut connection = self.turnstile()?.pass(self.pool(1)?.writer()).await?;
        connection.discard();
        // Text that the encoding lacks would fail a whole batch, and any agent can send some.
        if let Self::Postgres(_) = self
            && let Some(encoding) = connection.texts(query(postgres::NARROW_ENCODING)).await?.pop()
        {
            return Err(StoreError::unavailable(format!(
                "its encoding is {encoding}. Create the database with ENCODING 'UTF8'"
            )));
        }
        Ok(connection)
    }

    /// Wholly or not at all.
    pub(crate) async fn migrate(&self, schema: Schema) -> Result<()> {
        let mut connection = self.connect().await?;
        let migrate = async {
            if connection.format(schema).await? == schema.format() {
                return Ok(());
            }
            connection.script(connection.dialect.begin_migration).await?;
            connection.migrate(schema).await?;
            connection.script("COMMIT").await
        };
        self.turnstile()?.pass(migrate).await
    }

    pub(crate) fn turnstile(&self) -> Result<Turnstile> {
        if let Self::Sqlite(path) = self { Turnstile::beside(path) } else { Ok(Turnstile::NONE) }
    }

    fn pool(&self, size: u32) -> Result<Pool> {
        match self {
            Self::Sqlite(path) => sqlite::Pool::new(path, size).map(Pool::Sqlite),
            Self::Postgres(url) => postgres::Pool::new(url, size).map(Pool::Postgres),
        }
    }
}

impl Store {
    /// Opens the database, creating and migrating its tables as needed.
    pub async fn open(database: &Database) -> Result<Self> {
        Self::open_announcing(database, None).await
    }

    /// As [`Self::open`]. Whatever `announce` says of a record goes into the outbox, in the same commit.
    pub async fn open_announcing(database: &Database, announce: Option<Announce>) -> Result<Self> {
        database.migrate(SCHEMA).await?;
        let (pool, turnstile) = (database.pool(1)?, database.turnstile()?);
        let dialect = pool.dialect();
        Ok(Self {
            dialect,
            readers: database.pool(dialect.readers)?,
            writer: Writer::start(pool, turnstile, announce)?,
        })
    }
}
