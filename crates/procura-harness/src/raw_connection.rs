//! Direct access to a store's tables. It shares no code with the gateway, so it can check what the gateway wrote.

use anyhow::Result;
use procura_store::Database;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::Value;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};

/// A connection of a test's own, for reading or changing the tables directly.
pub enum RawConnection {
    /// A connection to a SQLite file.
    Sqlite(rusqlite::Connection),
    /// A connection to a PostgreSQL server.
    Postgres(Box<PgConnection>),
}

impl RawConnection {
    /// Connects to the database without migrating or checking it.
    pub async fn open(database: &Database) -> Result<Self> {
        Ok(match database {
            Database::Sqlite(path) => Self::Sqlite(rusqlite::Connection::open(path)?),
            Database::Postgres(url) => Self::Postgres(Box::new(PgConnection::connect(url).await?)),
        })
    }

    /// Runs any number of statements, and returns the first column of each row as text.
    pub async fn sql(&mut self, statements: &str) -> Result<Vec<String>> {
        match self {
            Self::Sqlite(connection) => {
                let mut batch = rusqlite::Batch::new(connection, statements);
                let mut found = Vec::new();
                while let Some(mut statement) = batch.next()? {
                    let mut rows = statement.raw_query();
                    while let Some(row) = rows.next()? {
                        found.push(match row.get(0)? {
                            Value::Integer(number) => number.to_string(),
                            Value::Text(text) => text,
                            _ => String::new(),
                        });
                    }
                }
                Ok(found)
            }
            Self::Postgres(connection) => {
                let rows = sqlx::raw_sql(AssertSqlSafe(statements)).fetch_all(&mut **connection).await?;
                Ok(rows.iter().map(|row| row.try_get_unchecked(0).unwrap_or_default()).collect())
            }
        }
    }
}
