//! The store's format, which is the number of its migrations.

mod format_2;

use procura_formats::Digest;

use crate::db::sql::{query, text};
use crate::{Connection, Database, Result, StoreError};

/// Every migration, in order. A released one is known by its hash, so not even a comment in it may change; add a new
/// one instead. Add one too when only a stored body changes in a way that the previous release cannot read. That
/// release's nodes still run during and after the migration.
pub(crate) const SCHEMA: Migrations = Migrations(&[
    include_str!("../../migrations/0001_tables.sql"),
    include_str!("../../migrations/0002_format_2.sql"),
]);

/// The format that this version writes. It reads every earlier one.
pub const FORMAT: usize = SCHEMA.format();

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

    /// Brings the database up to the latest format, wholly or not at all.
    pub(crate) async fn migrate(&self, schema: Migrations) -> Result<()> {
        let mut connection = self.connect().await?;
        let migrate = async {
            if connection.format(schema).await? == schema.format() {
                return Ok(());
            }
            connection.script(connection.dialect.begin_migration).await?;
            connection.migrate(schema).await?;
            connection.script("COMMIT").await
        };
        self.writer_file_lock()?.while_locked(migrate).await
    }
}

impl Connection {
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
    pub(crate) async fn migrate(&mut self, schema: Migrations) -> Result<()> {
        for (number, sql) in (1_i64..).zip(schema.0).skip(self.format(schema).await?) {
            let words = self.dialect.placeholders.iter();
            self.script(&words.fold((*sql).to_owned(), |sql, (word, meaning)| sql.replace(word, meaning)))
                .await?;
            if SCHEMA.0.get(1) == Some(sql) {
                self.fill_format_2().await?;
            }
            let note = query("INSERT INTO migrations (number, hash) VALUES ($1, $2)");
            self.run(note.bind(number).bind(Digest::of(sql).to_string())).await?;
        }
        Ok(())
    }
}
