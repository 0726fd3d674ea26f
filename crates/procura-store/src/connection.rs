//! One connection, and the few ways that a statement is run on it.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::pool::PoolConnection;
use sqlx::{Any, Row};

use crate::pool::Pool;
use crate::{Result, StoreError};

pub(crate) const QUERY_TIMEOUT: Duration = Duration::from_secs(8);

pub(crate) type Query<'q> = sqlx::query::Query<'q, Any, AnyArguments>;

/// Its public methods read. A [`crate::Tx`] has them too, and adds those that write.
#[derive(Debug)]
pub struct Connection(PoolConnection<Any>);

impl Connection {
    pub(crate) async fn acquire(pool: &Pool) -> Result<Self> {
        pool.acquire().await.map(Self)
    }

    /// Keeps a connection in an unknown state out of the pool.
    pub(crate) fn discard(&mut self) {
        self.0.close_on_drop();
    }

    /// Whether the database answers.
    pub async fn ping(&mut self) -> Result<()> {
        self.rows(sqlx::query("SELECT id FROM chains LIMIT 1")).await.map(drop)
    }

    /// Returns how many rows it changed.
    pub(crate) async fn run(&mut self, query: Query<'_>) -> Result<u64> {
        let outcome = tokio::time::timeout(QUERY_TIMEOUT, query.execute(&mut *self.0)).await;
        self.settle(outcome).map(|done| done.rows_affected())
    }

    pub(crate) async fn rows(&mut self, query: Query<'_>) -> Result<Vec<AnyRow>> {
        let outcome = tokio::time::timeout(QUERY_TIMEOUT, query.fetch_all(&mut *self.0)).await;
        self.settle(outcome)
    }

    /// The JSON in the first column of each row.
    pub(crate) async fn bodies<T: DeserializeOwned>(&mut self, query: Query<'_>) -> Result<Vec<T>> {
        self.rows(query).await?.iter().map(|row| body(row, 0)).collect()
    }

    pub(crate) async fn body<T: DeserializeOwned>(&mut self, query: Query<'_>) -> Result<Option<T>> {
        Ok(self.bodies(query).await?.pop())
    }

    fn settle<T>(
        &mut self,
        outcome: std::result::Result<sqlx::Result<T>, tokio::time::error::Elapsed>,
    ) -> Result<T> {
        let answered = outcome
            .inspect_err(|_| self.discard())
            .map_err(|_| StoreError::unavailable("a query timed out"))?;
        answered.map_err(StoreError::unavailable)
    }
}

pub(crate) fn text(row: &AnyRow, column: usize) -> Result<String> {
    row.try_get(column).map_err(StoreError::unavailable)
}

pub(crate) fn number(row: &AnyRow, column: usize) -> Result<i64> {
    row.try_get(column).map_err(StoreError::unavailable)
}

pub(crate) fn optional<T: for<'r> sqlx::Decode<'r, Any> + sqlx::Type<Any>>(
    row: &AnyRow,
    column: usize,
) -> Result<Option<T>> {
    row.try_get(column).map_err(StoreError::unavailable)
}

pub(crate) fn body<T: DeserializeOwned>(row: &AnyRow, column: usize) -> Result<T> {
    serde_json::from_str(&text(row, column)?).map_err(|_| StoreError::Damaged)
}

pub(crate) fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(StoreError::unavailable)
}

pub(crate) fn millis(time: Timestamp) -> i64 {
    time.as_millisecond()
}

/// `($1, $2), ($3, $4)`
pub(crate) fn placeholders(rows: usize, columns: usize) -> String {
    let row = |row: usize| {
        (1..=columns).map(|column| format!("${}", row * columns + column)).collect::<Vec<_>>().join(", ")
    };
    (0..rows).map(|number| format!("({})", row(number))).collect::<Vec<_>>().join(", ")
}
