//! PostgreSQL: its URL, a pool of connections that says at once when the server is down, and running a statement.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgPoolOptions, PgRow, PgSslMode};
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Connection as _, Executor, PgPool, Postgres, Row as _, TypeInfo,
};
use tokio::sync::Mutex;

use crate::db::connection::QUERY_TIMEOUT;
use crate::db::sql::{Row, RowVisitor, SqlParameter, SqlQuery, SqlValue};
use crate::{Result, StoreError};

/// A commit waits for the disk, and for that of each synchronous standby. Only `remote_apply` is stricter than `on`.
/// It is set even where it is right already, since a session otherwise follows each reload of the server's settings.
const SETTINGS: &str = "SET lock_timeout = '5s'; SET idle_in_transaction_session_timeout = '10s'; \
                        SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit') \
                        WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)";
pub(crate) const UNSAFE_SETTINGS: &str =
    "SELECT name FROM pg_settings WHERE name IN ('fsync', 'full_page_writes') AND setting = 'off'";
/// `SQL_ASCII` keeps any bytes as they come.
pub(crate) const NARROW_ENCODING: &str =
    "SELECT name FROM current_setting('server_encoding') AS name WHERE name NOT IN ('UTF8', 'SQL_ASCII')";
const PROBE_AFTER: Duration = Duration::from_millis(100);
const PROBE_EVERY: Duration = Duration::from_millis(500);
/// PostgreSQL's `cannot_connect_now`: it is starting, recovering or stopping.
const CANNOT_CONNECT_NOW: &str = "57P03";
/// The SQLSTATE classes of a broken connection, and of a server that is starting or stopping.
const UNREACHABLE: &[&str] = &["08", "57P"];
/// The SQLSTATEs `lock_not_available` and `too_many_connections`.
const BUSY: &[&str] = &["55P03", "53300"];
/// The SQLSTATE classes of a refused login, and of a database that does not exist.
const MISCONFIGURED: &[&str] = &["28", "3D"];

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        let cause = error.to_string();
        match error {
            sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::Protocol(_) => Self::Unreachable(cause),
            sqlx::Error::PoolTimedOut => Self::Busy(cause),
            sqlx::Error::Configuration(_) => Self::Misconfigured(cause),
            sqlx::Error::Database(error) => {
                let code = error.code().unwrap_or_default();
                let is_among = |prefixes: &[&str]| prefixes.iter().any(|prefix| code.starts_with(prefix));
                if is_among(UNREACHABLE) {
                    Self::Unreachable(cause)
                } else if is_among(BUSY) {
                    Self::Busy(cause)
                } else if is_among(MISCONFIGURED) {
                    Self::Misconfigured(cause)
                } else {
                    Self::QueryFailed(cause)
                }
            }
            _ => Self::QueryFailed(cause),
        }
    }
}

#[derive(Clone)]
pub(crate) struct PostgresPool {
    pool: PgPool,
    last_probe: Arc<Mutex<Option<Probe>>>,
}

/// When a new connection was last tried, and the error if the server was down.
type Probe = (Instant, Option<StoreError>);

#[derive(Debug)]
pub(crate) struct PostgresConnection(PoolConnection<Postgres>);

/// Its options hold the password.
impl fmt::Debug for PostgresPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PostgresPool")
    }
}

impl PostgresPool {
    pub(crate) fn new(url: &str, size: u32) -> Result<Self> {
        let pool = PgPoolOptions::new()
            .max_connections(size)
            .acquire_timeout(QUERY_TIMEOUT)
            .after_connect(|connection, _| Box::pin(async { connection.execute(SETTINGS).await.map(drop) }))
            .connect_lazy_with(options(url)?.disable_statement_logging());
        Ok(Self { pool, last_probe: Arc::default() })
    }

    /// Takes a connection from the pool, or fails early if the server is down. The library alone would keep trying
    /// until its time-out, and then not say why.
    pub(crate) async fn acquire(&self) -> Result<PostgresConnection> {
        tokio::select! {
            biased;
            acquired = self.pool.acquire() => Ok(PostgresConnection(acquired?)),
            outage = Box::pin(self.outage()) => Err(outage),
        }
    }

    /// Returns only if the server is found to be down. All who wait share one probe.
    async fn outage(&self) -> StoreError {
        loop {
            tokio::time::sleep(PROBE_AFTER).await;
            let mut last = self.last_probe.lock().await;
            if last.as_ref().is_none_or(|(at, _)| at.elapsed() >= PROBE_EVERY) {
                // Noted first, since whoever looks may get a connection meanwhile and go.
                let (_, found) = last.insert((Instant::now(), None));
                *found = self.probe().await;
            }
            if let Some((_, Some(outage))) = &*last {
                return outage.clone();
            }
        }
    }

    async fn probe(&self) -> Option<StoreError> {
        match self.pool.connect_options().connect().await {
            Ok(connection) => connection.close().await.map_or(None, |()| None),
            // Such as having no room for one more connection, while the pool's own still work.
            Err(sqlx::Error::Database(error)) if error.code().as_deref() != Some(CANNOT_CONNECT_NOW) => None,
            Err(error) => Some(error.into()),
        }
    }
}

/// The driver's own default checks no certificate, and goes on in the clear if the server offers none. Unlike
/// libpq, it ignores `sslrootcert` under `require`, and under `verify-ca` takes a public certificate for any name.
fn options(text: &str) -> Result<PgConnectOptions> {
    // The parser's message could quote the password.
    let invalid = || StoreError::Misconfigured("its URL is not valid".to_owned());
    let url = url::Url::parse(text).map_err(|_| invalid())?;
    let names = |wanted: &[&str]| url.query_pairs().any(|(name, _)| wanted.contains(&name.as_ref()));
    // The driver would log it, as it does each parameter that it ignores.
    if names(&["sslpassword"]) {
        return Err(StoreError::Misconfigured(
            "its URL has `sslpassword`. Give `sslkey` a key without one".to_owned(),
        ));
    }
    let options = PgConnectOptions::from_str(text).map_err(|_| invalid())?;
    let host = options.get_host().trim_matches(['[', ']']);
    let is_local = options.get_socket().is_some()
        || host.starts_with('/')
        || host == "localhost"
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let is_waived = names(&["sslmode", "ssl-mode"])
        && matches!(options.get_ssl_mode(), PgSslMode::Disable | PgSslMode::Allow | PgSslMode::Prefer);
    let must_verify =
        !is_waived && (!is_local || names(&["hostaddr", "sslrootcert", "ssl-root-cert", "ssl-ca"]));
    Ok(if must_verify { options.ssl_mode(PgSslMode::VerifyFull) } else { options })
}

impl PostgresConnection {
    pub(crate) fn discard(&mut self) {
        self.0.close_on_drop();
    }

    pub(crate) async fn script(&mut self, sql: &str) -> Result<()> {
        Ok(sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut *self.0).await.map(drop)?)
    }

    pub(crate) async fn run(&mut self, query: SqlQuery) -> Result<u64> {
        let outcome = tokio::time::timeout(QUERY_TIMEOUT, bound(query).execute(&mut *self.0)).await;
        Ok(outcome.map_err(|_| self.give_up())??.rows_affected())
    }

    pub(crate) async fn rows(&mut self, query: SqlQuery) -> Result<Vec<Row>> {
        let outcome = tokio::time::timeout(QUERY_TIMEOUT, bound(query).fetch_all(&mut *self.0)).await;
        outcome.map_err(|_| self.give_up())??.iter().map(cells).collect()
    }

    pub(crate) async fn scan<E: From<StoreError>>(
        &mut self,
        sql: &str,
        take: &mut RowVisitor<'_, E>,
    ) -> std::result::Result<(), E> {
        let mut rows = sqlx::query(AssertSqlSafe(sql)).fetch(&mut *self.0);
        let mut names = None;
        while let Some(row) = rows.try_next().await.map_err(StoreError::from)? {
            let names = names.get_or_insert_with(|| {
                Vec::from_iter(row.columns().iter().map(|column| column.name().to_owned()))
            });
            take(names, cells(&row)?)?;
        }
        Ok(())
    }

    fn give_up(&mut self) -> StoreError {
        self.discard();
        StoreError::QueryTimedOut
    }
}

fn bound(query: SqlQuery) -> sqlx::query::Query<'static, Postgres, PgArguments> {
    let statement = sqlx::query(AssertSqlSafe(query.sql));
    query.parameters.into_iter().fold(statement, |statement, parameter| match parameter {
        SqlParameter::Number(number) => statement.bind(number),
        SqlParameter::Text(text) => statement.bind(text),
        SqlParameter::Numbers(numbers) => statement.bind(numbers),
        SqlParameter::Texts(texts) => statement.bind(texts),
    })
}

fn cells(row: &PgRow) -> Result<Row> {
    let cell = |column: &sqlx::postgres::PgColumn| match column.type_info().name() {
        "INT8" => Ok(row.try_get::<Option<_>, _>(column.ordinal())?.map_or(SqlValue::Null, SqlValue::Number)),
        _ => Ok(row.try_get::<Option<_>, _>(column.ordinal())?.map_or(SqlValue::Null, SqlValue::Text)),
    };
    row.columns().iter().map(cell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_elsewhere_must_prove_its_name_unless_the_url_says_otherwise() {
        for (url, is_verified) in [
            ("postgres://procura@db.bank.example/procura", true),
            ("postgres://localhost/procura?host=10.0.0.5", true),
            ("postgres://localhost/procura?sslrootcert=/etc/procura/ca.pem", true),
            ("postgres://localhost/procura?hostaddr=10.0.0.5", true),
            ("postgres://db.bank.example/procura?sslmode=require", true),
            ("postgres://db.bank.example/procura?sslmode=verify-ca&sslrootcert=/etc/procura/ca.pem", true),
            ("postgres://db.bank.example/procura?sslmode=prefer", false),
            ("postgres://db.bank.example/procura?sslmode=disable", false),
            ("postgres://localhost/procura", false),
            ("postgres://[::1]:5432/procura", false),
            ("postgres:///procura?host=/run/postgresql", false),
        ] {
            assert_eq!(
                matches!(options(url).unwrap().get_ssl_mode(), PgSslMode::VerifyFull),
                is_verified,
                "{url}"
            );
        }
        assert!(options("postgres://localhost/procura?sslpassword=secret").is_err());
    }
}
