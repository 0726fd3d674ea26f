//! Opening connections to PostgreSQL, and keeping the idle ones.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio_postgres::{Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::url::{ServerUrl, each_host};
use super::{PostgresConnection, Session};
use crate::db::pool::QUERY_TIMEOUT;
use crate::{Result, StoreError};

/// A commit waits for the disk, and for that of each synchronous standby. Only `remote_apply` is stricter than `on`.
/// It is set even where it is right already, since a session otherwise follows each reload of the server's settings.
///
/// Every query is written to follow an index, and its plan is kept. The planner is held to that, since a plan that
/// suits a new and empty table would read the whole of it once it has grown.
const SETTINGS: &str = "SET lock_timeout = '5s'; SET idle_in_transaction_session_timeout = '10s'; \
                        SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; \
                        SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_bitmapscan = off; \
                        SET jit = off; \
                        SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit') \
                        WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)";
const CLOSE_IDLE_AFTER: Duration = Duration::from_secs(60);
/// How often to look for an idle connection while the server has no room for a new one.
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(50);

/// The connections to one database. There are as many as have lately been in use at once.
pub(crate) struct PostgresPool {
    config: Config,
    tls: MakeRustlsConnect,
    /// Each with the time at which it was put back, the latest last.
    idle: Mutex<Vec<(Instant, Session)>>,
}

/// Its configuration holds the password.
impl fmt::Debug for PostgresPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PostgresPool")
    }
}

impl PostgresPool {
    pub(crate) fn new(url: &str) -> Result<Arc<Self>> {
        let url = ServerUrl::parse(url)?;
        let tls = MakeRustlsConnect::new(url.tls()?);
        Ok(Arc::new(Self { config: url.config, tls, idle: Mutex::default() }))
    }

    pub(crate) async fn acquire(self: &Arc<Self>) -> Result<PostgresConnection> {
        let start = Instant::now();
        let session = loop {
            if let Some(session) = self.take_idle() {
                break session;
            }
            match self.connect(&self.config, SETTINGS).await {
                Err(StoreError::Busy(_)) if start.elapsed() < QUERY_TIMEOUT => {
                    tokio::time::sleep(LOOK_AGAIN_AFTER).await
                }
                connected => break connected?,
            }
        };
        Ok(PostgresConnection { session: Some(session), pool: Arc::clone(self), is_in_transaction: false })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Instant, Session)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_idle(&self) -> Option<Session> {
        let mut idle = self.idle();
        let unused = idle.partition_point(|(since, _)| since.elapsed() > CLOSE_IDLE_AFTER);
        idle.drain(..unused);
        std::iter::from_fn(|| idle.pop())
            .map(|(_, session)| session)
            .find(|session| !session.client.is_closed())
    }

    pub(super) fn put_back(&self, session: Session) {
        self.idle().push((Instant::now(), session));
    }

    pub(crate) fn close_idle(&self) {
        self.idle().clear();
    }

    /// Opens a connection, and runs `script` on it.
    async fn connect(&self, config: &Config, script: &str) -> Result<Session> {
        let connect = async {
            let (client, socket) = config.connect(self.tls.clone()).await?;
            // Whatever ends the connection also fails the statements that wait on it, which report it.
            let io = tokio::spawn(socket).abort_handle();
            let session = Session { client, io, prepared: HashMap::new(), is_verified: false };
            session.client.batch_execute(script).await?;
            Ok(session)
        };
        let late = || StoreError::Unreachable("the server accepted no connection in time".to_owned());
        tokio::time::timeout(QUERY_TIMEOUT, connect).await.map_err(|_| late())?
    }

    /// Fails if the URL lists several hosts, and two of them are primaries or none is. A primary that was replaced and has
    /// started again lacks every commit since, and a process that has just started would not know.
    pub(crate) async fn check_one_primary(&self) -> Result<()> {
        let hosts = each_host(&self.config);
        if hosts.len() < 2 {
            return Ok(());
        }
        // Two hosts may be poolers in front of one server, which the time of its start tells from any other.
        let sql = "SELECT CAST(date_part('epoch', pg_postmaster_start_time()) AS TEXT) \
                   WHERE current_setting('transaction_read_only') = 'off'";
        let ask = async |host| {
            let answer = async { self.connect(host, "").await?.first_value(sql).await };
            tokio::time::timeout(QUERY_TIMEOUT, answer).await.map_err(|_| StoreError::QueryTimedOut)?
        };
        let mut answers = Vec::new();
        for (index, answer) in join_all(hosts.iter().map(ask)).await.into_iter().enumerate() {
            match answer {
                Ok(started_at) => answers.push(started_at),
                Err(error) => {
                    tracing::warn!(%error, place = index + 1, "a host in the store's URL does not answer")
                }
            }
        }
        match answers.iter().flatten().collect::<HashSet<_>>().len() {
            0 if !answers.is_empty() => Err(StoreError::ReadOnly),
            0 | 1 => Ok(()),
            _ => Err(StoreError::Misconfigured(
                "two of the hosts in its URL take writes. Stop the one that was replaced, or make it a standby"
                    .to_owned(),
            )),
        }
    }

    /// Fails if two connections share a process of the server's, or if one moves to another. Behind such a pooler the
    /// settings that make a commit durable would not hold, and a failover would go unnoticed.
    pub(crate) async fn check_sessions(&self) -> Result<()> {
        let (first, second) =
            tokio::try_join!(self.connect(&self.config, ""), self.connect(&self.config, ""))?;
        let probe = async {
            let before = first.first_value("SELECT pg_backend_pid()").await?;
            let other = second.first_value("BEGIN; SELECT pg_backend_pid()").await?;
            let is_own = other != before && first.first_value("SELECT pg_backend_pid()").await? == before;
            second.client.batch_execute("ROLLBACK").await?;
            // A pooler with connections to spare may have passed that by chance. It now hands out the one just freed.
            Ok::<_, StoreError>(is_own && first.first_value("SELECT pg_backend_pid()").await? == before)
        };
        if tokio::time::timeout(QUERY_TIMEOUT, probe).await.map_err(|_| StoreError::QueryTimedOut)?? {
            return Ok(());
        }
        Err(StoreError::Misconfigured(
            "its URL leads to a pooler in transaction mode, such as PgBouncer with pool_mode = transaction. Use \
             session mode, or connect directly"
                .to_owned(),
        ))
    }
}

impl Session {
    async fn first_value(&self, sql: &str) -> Result<Option<String>> {
        Ok(self.client.simple_query(sql).await?.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok().flatten().map(str::to_owned),
            _ => None,
        }))
    }
}
