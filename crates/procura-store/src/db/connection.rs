//! One connection to either database, and the few ways that a statement is run on it.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::db::dialect::{Dialect, POSTGRES, SQLITE};
use crate::db::sql::{Row, RowVisitor, SqlQuery, body, query, text};
use crate::db::{postgres, sqlite};
use crate::{Result, StoreError};

/// How long to wait for a connection, a lock on the file, or the answer to a statement.
pub(crate) const QUERY_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, Debug)]
pub(crate) enum ConnectionPool {
    Sqlite(Arc<sqlite::SqlitePool>),
    Postgres(postgres::PostgresPool),
}

/// A connection to the database. Its public methods only read; writing needs a [`crate::Tx`].
#[derive(Debug)]
pub struct Connection {
    /// This is `None` if a read was cancelled while another thread had the driver's connection.
    driver: Option<DriverConnection>,
    pub(crate) dialect: &'static Dialect,
    /// Whether every write waits while this is in use.
    is_writer: bool,
}

#[derive(Debug)]
enum DriverConnection {
    Sqlite(sqlite::SqliteConnection),
    Postgres(postgres::PostgresConnection),
}

impl ConnectionPool {
    pub(crate) fn dialect(&self) -> &'static Dialect {
        if let Self::Sqlite(_) = self { &SQLITE } else { &POSTGRES }
    }

    pub(crate) async fn reader(&self) -> Result<Connection> {
        let driver = match self {
            Self::Sqlite(pool) => DriverConnection::Sqlite(pool.acquire().await?),
            // Boxed, as below, so that each call's future does not grow by the size of the driver's.
            Self::Postgres(pool) => DriverConnection::Postgres(Box::pin(pool.acquire()).await?),
        };
        Ok(Connection { driver: Some(driver), dialect: self.dialect(), is_writer: false })
    }

    pub(crate) async fn writer(&self) -> Result<Connection> {
        Ok(Connection { is_writer: true, ..self.reader().await? })
    }
}

impl Connection {
    fn driver(&mut self) -> Result<&mut DriverConnection> {
        self.driver.as_mut().ok_or_else(|| StoreError::internal("the connection is closed"))
    }

    /// Keeps a connection in an unknown state out of the pool, once it is dropped.
    pub(crate) fn discard(&mut self) {
        match &mut self.driver {
            Some(DriverConnection::Sqlite(driver)) => driver.discard(),
            Some(DriverConnection::Postgres(driver)) => driver.discard(),
            None => {}
        }
    }

    /// Fails unless the database answers a query.
    pub async fn ping(&mut self) -> Result<()> {
        self.row(query("SELECT id FROM chains LIMIT 1")).await.map(drop)
    }

    /// Runs a statement, and returns how many rows it changed.
    pub(crate) async fn run(&mut self, query: SqlQuery) -> Result<u64> {
        match self.driver()? {
            DriverConnection::Sqlite(driver) => driver.run(&query),
            DriverConnection::Postgres(driver) => Box::pin(driver.run(query)).await,
        }
    }

    /// Runs a query that finds one row by a key. SQLite runs it on this thread, which takes less time than handing it
    /// to another would.
    pub(crate) async fn row(&mut self, query: SqlQuery) -> Result<Option<Row>> {
        self.rows_on_this_thread(query).await.map(|mut rows| rows.pop())
    }

    pub(crate) async fn rows(&mut self, query: SqlQuery) -> Result<Vec<Row>> {
        match self.driver.take() {
            Some(DriverConnection::Sqlite(driver)) if !self.is_writer => {
                let (rows, driver) =
                    sqlite::on_blocking_thread(move || Ok((driver.rows(&query), driver))).await?;
                self.driver = Some(DriverConnection::Sqlite(driver));
                rows
            }
            driver => {
                self.driver = driver;
                self.rows_on_this_thread(query).await
            }
        }
    }

    async fn rows_on_this_thread(&mut self, query: SqlQuery) -> Result<Vec<Row>> {
        match self.driver()? {
            DriverConnection::Sqlite(driver) => driver.rows(&query),
            DriverConnection::Postgres(driver) => Box::pin(driver.rows(query)).await,
        }
    }

    /// Parses the one row of `table` that a query finds by a key. [`body`] says what the query must select.
    pub(crate) async fn body<T: DeserializeOwned>(
        &mut self,
        table: &'static str,
        query: SqlQuery,
    ) -> Result<Option<T>> {
        self.row(query).await?.map(|row| body(table, &row, 0)).transpose()
    }

    pub(crate) async fn bodies<T: DeserializeOwned>(
        &mut self,
        table: &'static str,
        query: SqlQuery,
    ) -> Result<Vec<T>> {
        self.rows(query).await?.iter().map(|row| body(table, row, 0)).collect()
    }

    /// The first column of each row.
    pub(crate) async fn texts(&mut self, query: SqlQuery) -> Result<Vec<String>> {
        self.rows(query).await?.iter().map(|row| text(row, 0)).collect()
    }

    /// Runs any number of statements, with no time limit.
    pub(crate) async fn script(&mut self, sql: &str) -> Result<()> {
        match self.driver()? {
            DriverConnection::Sqlite(driver) => driver.script(sql),
            DriverConnection::Postgres(driver) => driver.script(sql).await,
        }
    }

    /// Hands each row of a query to `take`, with no limit on their number or on the time.
    pub(crate) async fn scan<E: From<StoreError>>(
        &mut self,
        sql: &str,
        take: &mut RowVisitor<'_, E>,
    ) -> std::result::Result<(), E> {
        match self.driver()? {
            DriverConnection::Sqlite(driver) => driver.scan(sql, take),
            DriverConnection::Postgres(driver) => driver.scan(sql, take).await,
        }
    }
}
