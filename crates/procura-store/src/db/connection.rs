//! A connection to either database, and the few ways that a statement is run on it.

use serde::de::DeserializeOwned;

use crate::db::dialect::Dialect;
use crate::db::pool::{ConnectionPool, DriverConnection, Lease, ReadCost};
use crate::db::read_set::{Observation, ReadSet};
use crate::db::sql::{QueryOutput, Row, RowVisitor, SqlQuery, body, query, text};
use crate::{Result, StoreError};

/// A way to the database. Its public methods only read; writing needs a [`crate::Tx`].
#[derive(Debug)]
pub struct Connection {
    link: Link,
    pub(crate) dialect: &'static Dialect,
    /// Statements whose results nobody needs. A held connection sends them ahead of its next statement, in the same
    /// round trip. Any other keeps them for the group commit.
    pub(crate) deferred: Vec<SqlQuery>,
    /// What has been read, if this belongs to an optimistic transaction.
    pub(crate) reads: Option<ReadSet>,
}

#[derive(Debug)]
enum Link {
    /// Takes one of the pool's connections for each round trip, and holds none in between.
    Pooled(ConnectionPool),
    /// Keeps one connection, as a database transaction needs.
    Held(Box<Lease>),
}

impl Connection {
    pub(crate) fn pooled(pool: &ConnectionPool) -> Self {
        let dialect = pool.source.dialect();
        Self { link: Link::Pooled(pool.clone()), dialect, deferred: Vec::new(), reads: None }
    }

    pub(crate) async fn held(pool: &ConnectionPool) -> Result<Self> {
        let link = Link::Held(Box::new(pool.lease().await?));
        Ok(Self { link, dialect: pool.source.dialect(), deferred: Vec::new(), reads: None })
    }

    pub(crate) fn driver(&mut self) -> Result<&mut DriverConnection> {
        match &mut self.link {
            Link::Held(lease) => Ok(&mut lease.driver),
            Link::Pooled(_) => Err(StoreError::internal("this statement needs a connection of its own")),
        }
    }

    /// Fails unless the database answers a query.
    pub async fn ping(&mut self) -> Result<()> {
        self.row(query("SELECT id FROM chains LIMIT 1")).await.map(drop)
    }

    /// Runs a statement later, with the next round trip or the commit. If it fails, so does that.
    pub(crate) fn defer(&mut self, statement: SqlQuery) {
        self.deferred.push(statement);
    }

    /// Sends the deferred statements of a held connection.
    pub(crate) async fn flush(&mut self) -> Result<()> {
        self.send(Vec::new(), ReadCost::Brief).await.map(drop)
    }

    /// Runs statements in one round trip, and returns what each gave.
    async fn send(&mut self, mut queries: Vec<SqlQuery>, cost: ReadCost) -> Result<Vec<QueryOutput>> {
        let (pool, reads) = match (&mut self.link, &mut self.reads) {
            (Link::Held(lease), _) => {
                let mut all = std::mem::take(&mut self.deferred);
                let deferred = all.len();
                all.append(&mut queries);
                return Ok(lease.run(all).await?.split_off(deferred));
            }
            (Link::Pooled(pool), None) => return pool.run(queries, cost).await,
            (Link::Pooled(pool), Some(reads)) => (pool, reads),
        };
        let summary = reads.summary.take();
        let summaries = usize::from(summary.is_some());
        reads.is_summarized |= summary.is_some();
        let observed =
            Vec::from_iter(summary.iter().chain(queries.iter().filter(|_| !reads.is_summarized)).cloned());
        queries.splice(..0, summary);
        let mut outputs = pool.run(queries, ReadCost::Brief).await?;
        let observation =
            |(query, output): (SqlQuery, &QueryOutput)| Observation { query, rows: output.rows.clone() };
        reads.observations.extend(observed.into_iter().zip(&outputs).map(observation));
        Ok(outputs.split_off(summaries))
    }

    /// Runs a statement on a held connection now, and returns how many rows it changed.
    pub(crate) async fn run(&mut self, statement: SqlQuery) -> Result<u64> {
        self.driver()?;
        Ok(self.send(vec![statement], ReadCost::Brief).await?.pop().map_or(0, |output| output.changed))
    }

    /// Runs queries that each find a few rows by a key, in one round trip. One that is `None` gives no rows.
    pub(crate) async fn rows_of_each<const N: usize>(
        &mut self,
        queries: [Option<SqlQuery>; N],
    ) -> Result<[Vec<Row>; N]> {
        Ok(self.rows_of_each_and_all(queries, Vec::new()).await?.0)
    }

    /// As [`Self::rows_of_each`], with any number of further queries in the same round trip.
    pub(crate) async fn rows_of_each_and_all<const N: usize>(
        &mut self,
        queries: [Option<SqlQuery>; N],
        further: Vec<SqlQuery>,
    ) -> Result<([Vec<Row>; N], Vec<Vec<Row>>)> {
        let is_given = queries.each_ref().map(Option::is_some);
        let outputs =
            self.send(queries.into_iter().flatten().chain(further).collect(), ReadCost::Brief).await?;
        let mut found = outputs.into_iter().map(|output| output.rows);
        let each = is_given.map(|is_given| is_given.then(|| found.next()).flatten().unwrap_or_default());
        Ok((each, found.collect()))
    }

    /// Runs a query that finds one row by a key.
    pub(crate) async fn row(&mut self, query: SqlQuery) -> Result<Option<Row>> {
        Ok(self.send(vec![query], ReadCost::Brief).await?.pop().and_then(|mut output| output.rows.pop()))
    }

    pub(crate) async fn rows(&mut self, query: SqlQuery) -> Result<Vec<Row>> {
        Ok(self.send(vec![query], ReadCost::Long).await?.pop().unwrap_or_default().rows)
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

    /// Begins a transaction with the next round trip.
    pub(crate) fn begin(&mut self) -> Result<()> {
        if let DriverConnection::Postgres(driver) = self.driver()? {
            driver.is_in_transaction = true;
        }
        self.defer(query(self.dialect.begin));
        Ok(())
    }

    /// Sends the deferred statements, and commits. After any error but [`StoreError::CommitUnconfirmed`], nothing was
    /// written.
    pub(crate) async fn commit(&mut self) -> Result<()> {
        // SQLite can fail in its flush, when the commit may be on disk. PostgreSQL would then break the connection.
        if !self.dialect.is_server {
            self.flush().await?;
        }
        match self.run(query("COMMIT")).await {
            Ok(_) => {}
            Err(refused @ (StoreError::QueryFailed(_) | StoreError::Busy(_) | StoreError::ReadOnly))
                if self.dialect.is_server =>
            {
                return Err(refused);
            }
            Err(error) => return Err(StoreError::CommitUnconfirmed(error.to_string())),
        }
        if let DriverConnection::Postgres(driver) = self.driver()? {
            driver.is_in_transaction = false;
        }
        Ok(())
    }

    /// Undoes a transaction on PostgreSQL, and returns once its locks are free. Dropping the connection undoes it too, but
    /// in the background.
    pub(crate) async fn release_locks(&mut self) -> Result<()> {
        if self.dialect.is_server {
            self.run(query("ROLLBACK")).await?;
        }
        if let DriverConnection::Postgres(driver) = self.driver()? {
            driver.is_in_transaction = false;
        }
        Ok(())
    }

    /// Runs any number of statements on a held connection, with no time limit.
    pub(crate) async fn script(&mut self, sql: &str) -> Result<()> {
        self.flush().await?;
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
