//! The store's format, which is the number of its migrations.

mod format_2;

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use procura_formats::Digest;

use crate::db::sql::{number, query, text};
use crate::{Connection, Database, Result, StoreError};

/// Every migration, in order. A released one is known by its hash, so not even a comment in it may change; add a new
/// one instead. Add one too when only a stored body changes in a way that the previous release cannot read. That
/// release's nodes may still be running, and must then either work or refuse their calls.
pub(crate) const SCHEMA: Migrations = Migrations(&[
    include_str!("../../migrations/0001_tables.sql"),
    include_str!("../../migrations/0002_format_2.sql"),
]);

/// The format that this version writes. It reads every earlier one.
pub const FORMAT: usize = SCHEMA.format();

/// How long a process waits for another's migration of a SQLite file. PostgreSQL's `begin_migration` has the same.
const WAIT_FOR_MIGRATION: Duration = Duration::from_mins(30);
const LOG_PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// The value of SQLite's `auto_vacuum` with which a file can give free pages back.
const INCREMENTAL: i64 = 2;

/// A function that is told how many records a migration has converted, and of how many.
pub(crate) type Progress<'p> = &'p (dyn Fn(u64, u64) + Sync);

/// Reports a migration's progress in the node's log.
pub(crate) fn log_progress() -> impl Fn(u64, u64) + Sync {
    let last_logged = Mutex::new(Instant::now());
    move |done, total| {
        let mut last_logged = last_logged.lock().unwrap_or_else(PoisonError::into_inner);
        if last_logged.elapsed() >= LOG_PROGRESS_EVERY {
            *last_logged = Instant::now();
            tracing::info!(done, total, "migrating the store's records");
        }
    }
}

/// A list of migrations, as SQL. Its length is the format that it leads to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Migrations(pub(crate) &'static [&'static str]);

impl Migrations {
    pub(crate) const fn format(self) -> usize {
        self.0.len()
    }

    /// The migrations up to `format`, or `None` if that is a later format than these reach.
    pub(crate) fn at(self, format: usize) -> Option<Self> {
        self.0.get(..format).map(Self)
    }

    pub(crate) fn hash(self) -> Digest {
        Digest::of_parts(&self.0.iter().map(|sql| sql.as_bytes()).collect::<Vec<_>>())
    }

    /// Whether a table is Procura's own. Replication tools and extensions put theirs in the same database.
    pub(crate) fn has_table(self, name: &str) -> bool {
        self.0.iter().any(|sql| sql.contains(&format!("CREATE TABLE {name} (")))
    }
}

impl Database {
    /// Whether the database has Procura's tables. Asking does not create them.
    pub async fn has_store(&self) -> Result<bool> {
        Ok(self.format().await? > 0)
    }

    /// The format of the store in this database, or 0 if there is none. Asking does not migrate it.
    pub async fn format(&self) -> Result<usize> {
        if matches!(self, Self::Sqlite(path) if !path.exists()) {
            return Ok(0);
        }
        self.connect().await?.format(SCHEMA).await
    }

    /// Brings the database up to the latest format, wholly or not at all. `progress` is told how many records have been
    /// converted, and of how many.
    pub async fn migrate(&self, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<()> {
        self.migrated(progress).await.map(drop)
    }

    /// As [`Self::migrate`], and returns the connection that it used.
    pub(crate) async fn migrated(&self, progress: Progress<'_>) -> Result<Connection> {
        self.migrate_to(SCHEMA, progress).await
    }

    pub(crate) async fn migrate_to(&self, schema: Migrations, progress: Progress<'_>) -> Result<Connection> {
        let mut connection = self.connect().await?;
        if connection.format(schema).await? == schema.format() && connection.can_shrink().await? {
            return Ok(connection);
        }
        let migrate = async {
            // The rewrite that follows leaves no deleted bytes behind, and must not hold the whole store in memory.
            if !connection.dialect.is_server {
                connection.script("PRAGMA secure_delete = OFF; PRAGMA temp_store = FILE").await?;
            }
            connection.script(connection.dialect.begin_migration).await?;
            connection.migrate(schema, progress).await?;
            connection.script("COMMIT").await?;
            // A process that is killed before this is done leaves it to the next.
            if !connection.can_shrink().await? {
                let rewrite = "PRAGMA wal_checkpoint(TRUNCATE); PRAGMA auto_vacuum = INCREMENTAL; VACUUM; \
                               PRAGMA wal_checkpoint(TRUNCATE)";
                connection.script(rewrite).await?;
            }
            Ok(())
        };
        self.writer_file_lock()?.while_locked_within(WAIT_FOR_MIGRATION, migrate).await?;
        Ok(connection)
    }
}

impl Connection {
    /// Whether pruning can give space back. A SQLite file must be rewritten once for that.
    async fn can_shrink(&mut self) -> Result<bool> {
        Ok(self.dialect.is_server
            || number(&self.row(query("PRAGMA auto_vacuum")).await?.unwrap_or_default(), 0)? == INCREMENTAL)
    }

    pub(crate) async fn tables(&mut self) -> Result<Vec<String>> {
        self.texts(query(self.dialect.tables)).await
    }

    /// The store's format, or 0 if there is no store yet. Fails if its migrations are not the first of `schema`.
    pub(crate) async fn format(&mut self, schema: Migrations) -> Result<usize> {
        if !self.tables().await?.iter().any(|name| name == "migrations") {
            return Ok(0);
        }
        let made = self.rows(query("SELECT hash FROM migrations ORDER BY number")).await?;
        let Some(Migrations(known)) = schema.at(made.len()) else {
            return Err(StoreError::FormatTooNew { found: made.len(), known: schema.format() });
        };
        for (sql, row) in known.iter().zip(&made) {
            if Digest::of(sql).to_string() != text(row, 0)? {
                return Err(StoreError::Unrecognized);
            }
        }
        Ok(made.len())
    }

    /// Makes the migrations that are lacking, in a transaction that began with `begin_migration`.
    pub(crate) async fn migrate(&mut self, schema: Migrations, progress: Progress<'_>) -> Result<()> {
        for (number, sql) in (1_i64..).zip(schema.0).skip(self.format(schema).await?) {
            let words = self.dialect.placeholders.iter();
            self.script(&words.fold((*sql).to_owned(), |sql, (word, meaning)| sql.replace(word, meaning)))
                .await?;
            if SCHEMA.0.get(1) == Some(sql) {
                self.fill_format_2(progress).await?;
            }
            let note = query("INSERT INTO migrations (number, hash) VALUES ($1, $2)");
            self.run(note.bind(number).bind(Digest::of(sql).to_string())).await?;
        }
        Ok(())
    }
}
