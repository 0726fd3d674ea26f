//! A pool of connections that says at once when its server is down.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyPool, ConnectOptions, Connection as _, Executor};
use tokio::sync::Mutex;

use crate::connection::QUERY_TIMEOUT;
use crate::open::Dialect;
use crate::{Result, StoreError};

const LOOK_AFTER: Duration = Duration::from_millis(100);
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// PostgreSQL's `cannot_connect_now`: it is starting, recovering or stopping.
const NOT_NOW: &str = "57P03";

#[derive(Clone)]
pub(crate) struct Pool {
    pool: AnyPool,
    is_remote: bool,
    last_look: Arc<Mutex<Option<Look>>>,
}

/// When the server was tried, and why it was down if it was.
type Look = (Instant, Option<StoreError>);

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pool")
    }
}

impl Pool {
    pub(crate) fn new(options: &AnyConnectOptions, dialect: &'static Dialect, size: u32) -> Self {
        let pool = AnyPoolOptions::new()
            .max_connections(size)
            .acquire_timeout(QUERY_TIMEOUT)
            .after_connect(|connection, _| {
                Box::pin(async { connection.execute(dialect.on_connect).await.map(drop) })
            })
            .connect_lazy_with(options.clone());
        Self { pool, is_remote: dialect.lock.is_some(), last_look: Arc::default() }
    }

    /// Left to itself, the library would try a server that is down until its time-out, and then not say why.
    pub(crate) async fn acquire(&self) -> Result<PoolConnection<Any>> {
        tokio::select! {
            biased;
            acquired = self.pool.acquire() => acquired.map_err(StoreError::unavailable),
            outage = Box::pin(self.outage()), if self.is_remote => Err(outage),
        }
    }

    /// Returns only if the server is found to be down. All who wait share each look.
    async fn outage(&self) -> StoreError {
        loop {
            tokio::time::sleep(LOOK_AFTER).await;
            let mut last = self.last_look.lock().await;
            if last.as_ref().is_none_or(|(at, _)| at.elapsed() >= LOOK_EVERY) {
                // Noted first, since whoever looks may get a connection meanwhile and go.
                let (_, found) = last.insert((Instant::now(), None));
                *found = self.look().await;
            }
            if let Some((_, Some(outage))) = &*last {
                return outage.clone();
            }
        }
    }

    async fn look(&self) -> Option<StoreError> {
        match self.pool.connect_options().connect().await {
            Ok(connection) => connection.close().await.map_or(None, |()| None),
            // Such as having no room for one more connection, while the pool's own still work.
            Err(sqlx::Error::Database(error)) if error.code().as_deref() != Some(NOT_NOW) => None,
            Err(error) => Some(StoreError::unavailable(error)),
        }
    }
}
