//! Opening a database, and migrating it.

use std::fmt;
use std::path::PathBuf;

use procura_formats::Digest;

use crate::commit::Writer;
use crate::connection::Pool;
use crate::sql::{query, text};
use crate::turnstile::Turnstile;
use crate::{Announce, Connection, Result, Store, StoreError, postgres, sqlite};

pub(crate) const MIGRATIONS: &[&str] = &[include_str!("../migrations/0001_tables.sql")];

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
        if matches!(self, Self::Sqlite(path) if !path.exists()) {
            return Ok(false);
        }
        let mut connection = self.turnstile()?.pass(self.pool(1)?.reader()).await?;
        Ok(connection.migrations().await? > 0)
    }

    fn turnstile(&self) -> Result<Turnstile> {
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
        let (pool, turnstile) = (database.pool(1)?, database.turnstile()?);
        turnstile.pass(async { pool.writer().await?.migrate().await }).await?;
        let dialect = pool.dialect();
        Ok(Self {
            dialect,
            readers: database.pool(dialect.readers)?,
            writer: Writer::start(pool, turnstile, announce),
        })
    }
}

impl Connection {
    pub(crate) async fn tables(&mut self) -> Result<Vec<String>> {
        self.rows(query(self.dialect.tables)).await?.iter().map(|row| text(row, 0)).collect()
    }

    /// How many of the migrations have been made.
    async fn migrations(&mut self) -> Result<usize> {
        if !self.tables().await?.iter().any(|name| name == "migrations") {
            return Ok(0);
        }
        let made = self.rows(query("SELECT hash FROM migrations ORDER BY number")).await?;
        for (number, row) in made.iter().enumerate() {
            if MIGRATIONS.get(number).map(|sql| Digest::of(sql).to_string()) != Some(text(row, 0)?) {
                return Err(StoreError::unavailable(
                    "its tables are those of another version. Run that one, or a later one",
                ));
            }
        }
        Ok(made.len())
    }

    /// Wholly or not at all.
    async fn migrate(mut self) -> Result<()> {
        if self.migrations().await? == MIGRATIONS.len() {
            return Ok(());
        }
        self.discard();
        self.script(self.dialect.begin_migration).await?;
        for (number, sql) in (1_i64..).zip(MIGRATIONS).skip(self.migrations().await?) {
            let words = self.dialect.words.iter();
            self.script(&words.fold((*sql).to_owned(), |sql, (word, meaning)| sql.replace(word, meaning)))
                .await?;
            let note = query("INSERT INTO migrations (number, hash) VALUES ($1, $2)");
            self.run(note.bind(number).bind(Digest::of(sql).to_string())).await?;
        }
        self.script("COMMIT").await
    }
}
