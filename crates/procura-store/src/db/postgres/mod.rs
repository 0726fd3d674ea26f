//! PostgreSQL: running statements on one connection, many to a round trip.

mod pool;
mod url;
mod values;

use std::collections::HashMap;
use std::error::Error;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{MaybeDone, maybe_done, try_join_all};
use futures_util::{FutureExt, TryStreamExt};
use tokio::task::AbortHandle;
use tokio_postgres::error::Severity;
use tokio_postgres::{Client, RowStream, Statement};

pub(crate) use self::pool::PostgresPool;
use self::values::{cells, parameter_type};
use crate::db::pool::QUERY_TIMEOUT;
use crate::db::sql::{QueryOutput, RowVisitor, SqlParameter, SqlQuery};
use crate::{Result, StoreError};

pub(crate) const UNSAFE_SETTINGS: &str =
    "SELECT name FROM pg_settings WHERE name IN ('fsync', 'full_page_writes') AND setting = 'off'";
/// `SQL_ASCII` keeps any bytes as they come.
pub(crate) const NARROW_ENCODING: &str =
    "SELECT name FROM current_setting('server_encoding') AS name WHERE name NOT IN ('UTF8', 'SQL_ASCII')";
/// The SQLSTATEs `lock_not_available` and `too_many_connections`.
const BUSY: &[&str] = &["55P03", "53300"];
/// The SQLSTATE classes of a refused login, and of a database that does not exist.
const MISCONFIGURED: &[&str] = &["28", "3D"];
/// The SQLSTATE `read_only_sql_transaction`.
const READ_ONLY: &[&str] = &["25006"];

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
            return Self::Unreachable(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "));
        };
        // The error's detail could quote a row, so only its message is kept.
        let cause = refusal.message().to_owned();
        let is_among =
            |prefixes: &[&str]| prefixes.iter().any(|prefix| refusal.code().code().starts_with(prefix));
        if is_among(BUSY) {
            Self::Busy(cause)
        } else if is_among(MISCONFIGURED) {
            Self::Misconfigured(cause)
        } else if is_among(READ_ONLY) {
            Self::ReadOnly
        } else if refusal.parsed_severity() == Some(Severity::Error) {
            Self::QueryFailed(cause)
        } else {
            Self::Unreachable(cause)
        }
    }
}

/// An open connection, with the statements that it has prepared. Dropping it closes it.
struct Session {
    client: Client,
    /// The task that reads and writes the socket.
    io: AbortHandle,
    /// By their SQL, of which there is a fixed amount.
    prepared: HashMap<String, Statement>,
    is_verified: bool,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.io.abort();
    }
}

/// Goes back to its pool when it is dropped, after any open transaction has been undone.
pub(crate) struct PostgresConnection {
    /// `None` once it has been closed.
    session: Option<Session>,
    pool: Arc<PostgresPool>,
    pub(crate) is_in_transaction: bool,
}

impl std::fmt::Debug for PostgresConnection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("PostgresConnection")
    }
}

impl Drop for PostgresConnection {
    fn drop(&mut self) {
        let Some(session) = self.session.take() else { return };
        if !self.is_in_transaction {
            return self.pool.put_back(session);
        }
        // Where there is no runtime or no answer, closing the connection undoes the transaction.
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let pool = Arc::clone(&self.pool);
        runtime.spawn(async move {
            let undone = tokio::time::timeout(QUERY_TIMEOUT, session.client.batch_execute("ROLLBACK")).await;
            if let Ok(Ok(())) = undone {
                pool.put_back(session);
            }
        });
    }
}

impl PostgresConnection {
    fn session(&mut self) -> Result<&mut Session> {
        self.session.as_mut().ok_or_else(|| StoreError::Unreachable("the connection is closed".to_owned()))
    }

    /// Whether the server at the other end has been found to have every commit that this process has made.
    pub(crate) fn is_verified(&mut self) -> Result<&mut bool> {
        Ok(&mut self.session()?.is_verified)
    }

    pub(crate) async fn script(&mut self, sql: &str) -> Result<()> {
        Ok(self.session()?.client.batch_execute(sql).await?)
    }

    /// Runs statements in one round trip, and in one more if any is new to this connection.
    pub(crate) async fn run_all(&mut self, queries: Vec<SqlQuery>) -> Result<Vec<QueryOutput>> {
        let ran = tokio::time::timeout(QUERY_TIMEOUT, self.session()?.pipeline(&queries)).await;
        let ran = ran.unwrap_or(Err(StoreError::QueryTimedOut));
        // The idle connections lead to the same server, and each would take as long to find this out.
        if let Err(StoreError::QueryTimedOut | StoreError::Unreachable(_) | StoreError::ReadOnly) = ran {
            self.session = None;
            self.pool.close_idle();
        }
        ran
    }

    pub(crate) async fn scan<E: From<StoreError>>(
        &mut self,
        sql: &str,
        take: &mut RowVisitor<'_, E>,
    ) -> std::result::Result<(), E> {
        let client = &self.session()?.client;
        let statement = client.prepare(sql).await.map_err(StoreError::from)?;
        let names = Vec::from_iter(statement.columns().iter().map(|column| column.name().to_owned()));
        let no_parameters: [&SqlParameter; 0] = [];
        let mut rows = pin!(client.query_raw(&statement, no_parameters).await.map_err(StoreError::from)?);
        while let Some(row) = rows.try_next().await.map_err(StoreError::from)? {
            take(&names, cells(&row)?)?;
        }
        Ok(())
    }
}

impl Session {
    async fn pipeline(&mut self, queries: &[SqlQuery]) -> Result<Vec<QueryOutput>> {
        self.prepare(queries).await?;
        let mut sent = Vec::with_capacity(queries.len());
        for query in queries {
            let statement =
                self.prepared.get(&*query.sql).ok_or_else(|| StoreError::internal("it is not prepared"))?;
            let mut reply = Box::pin(maybe_done(self.client.query_raw(statement, &query.parameters)));
            // The driver queues a statement when its future is first polled, so this fixes their order. One that it
            // could not queue must keep those after it, and above all a commit, from being sent.
            if reply.as_mut().now_or_never().is_some() && matches!(*reply, MaybeDone::Done(Err(_))) {
                sent.push(reply);
                break;
            }
            sent.push(reply);
        }
        let mut outputs = Vec::with_capacity(sent.len());
        for mut reply in sent {
            reply.as_mut().await;
            let rows =
                reply.as_mut().take_output().ok_or_else(|| StoreError::internal("a reply is missing"))?;
            outputs.push(read_to_end(rows?).await?);
        }
        Ok(outputs)
    }

    async fn prepare(&mut self, queries: &[SqlQuery]) -> Result<()> {
        let new = queries.iter().filter(|query| !self.prepared.contains_key(&*query.sql));
        let new: HashMap<&str, &SqlQuery> = new.map(|query| (&*query.sql, query)).collect();
        let client = &self.client;
        let mut preparing = Vec::new();
        for (sql, query) in new {
            let types = Vec::from_iter(query.parameters.iter().map(parameter_type));
            preparing.push(async move {
                client.prepare_typed(sql, &types).await.map(|ready| (sql.to_owned(), ready))
            });
        }
        let prepared = try_join_all(preparing).await?;
        self.prepared.extend(prepared);
        Ok(())
    }
}

async fn read_to_end(rows: RowStream) -> Result<QueryOutput> {
    let mut rows = pin!(rows);
    let mut output = QueryOutput::default();
    while let Some(row) = rows.try_next().await? {
        output.rows.push(cells(&row)?);
    }
    output.changed = rows.rows_affected().unwrap_or(0);
    Ok(output)
}
