//! Direct access to a store's tables. It shares no code with the gateway, so it can check what the gateway wrote.

use anyhow::Result;
use procura_store::Database;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::Value;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

/// A connection of a test's own, for reading or changing the tables directly.
pub enum RawConnection {
    /// A connection to a SQLite file.
    Sqlite(rusqlite::Connection),
    /// A connection to a PostgreSQL server.
    Postgres(Box<Client>),
}

impl RawConnection {
    /// Connects to the database without migrating or checking it.
    pub async fn open(database: &Database) -> Result<Self> {
        Ok(match database {
            Database::Sqlite(path) => Self::Sqlite(rusqlite::Connection::open(path)?),
            Database::Postgres(url) => {
                // The URL's parameters are the gateway's TLS settings, which a server on loopback does not insist on.
                let (client, connection) =
                    tokio_postgres::connect(url.split('?').next().unwrap_or(url), NoTls).await?;
                tokio::spawn(connection);
                Self::Postgres(Box::new(client))
            }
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
                let first_cell = |message: &SimpleQueryMessage| match message {
                    SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().to_owned()),
                    _ => None,
                };
                Ok(connection.simple_query(statements).await?.iter().filter_map(first_cell).collect())
            }
        }
    }
}
