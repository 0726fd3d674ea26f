//! Taking a connection from either database's driver, within a limit for each kind of work.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::db::dialect::{Dialect, POSTGRES, SQLITE};
use crate::db::sql::{QueryOutput, SqlQuery};
use crate::db::{postgres, sqlite};
use crate::{Result, StoreError};

/// How long to wait for a connection, a lock on the file, or the answer to a statement.
pub(crate) const QUERY_TIMEOUT: Duration = Duration::from_secs(8);

/// A driver's connections to one database.
#[derive(Clone, Debug)]
pub(crate) enum ConnectionSource {
    Sqlite(Arc<sqlite::SqlitePool>),
    Postgres(Arc<postgres::PostgresPool>),
}

/// One kind of work's share of a source's connections. Whatever that work waits for, it leaves the rest to others.
#[derive(Clone, Debug)]
pub(crate) struct ConnectionPool {
    pub(crate) source: ConnectionSource,
    slots: Arc<Semaphore>,
}

/// A driver's connection, which goes back to its pool when this is dropped. An open transaction is then undone.
#[derive(Debug)]
pub(crate) struct Lease {
    pub(crate) driver: DriverConnection,
    _slot: OwnedSemaphorePermit,
}

#[derive(Debug)]
pub(crate) enum DriverConnection {
    Sqlite(sqlite::SqliteConnection),
    Postgres(postgres::PostgresConnection),
}

/// How long a read may take, which decides where SQLite runs it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadCost {
    /// It finds a few rows by a key. Handing it to another thread would take longer than running it.
    Brief,
    /// It may wait for the disk, and so runs on a thread that serves no calls.
    Long,
}

impl ConnectionSource {
    pub(crate) fn pool(&self, size: usize) -> ConnectionPool {
        ConnectionPool { source: self.clone(), slots: Arc::new(Semaphore::new(size)) }
    }

    pub(crate) fn dialect(&self) -> &'static Dialect {
        if let Self::Sqlite(_) = self { &SQLITE } else { &POSTGRES }
    }

    /// Closes the connections that are not in use, so that the next ones go wherever the server's name now leads.
    pub(crate) fn close_idle(&self) {
        if let Self::Postgres(pool) = self {
            pool.close_idle();
        }
    }
}

/// Waits for one of a semaphore's permits, each of which stands for a connection.
pub(super) async fn take_slot(slots: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
    let slot = tokio::time::timeout(QUERY_TIMEOUT, Arc::clone(slots).acquire_owned()).await;
    slot.ok().and_then(|slot| slot.ok()).ok_or_else(|| StoreError::Busy("no connection came free".to_owned()))
}

impl ConnectionPool {
    pub(crate) async fn lease(&self) -> Result<Lease> {
        let slot = take_slot(&self.slots).await?;
        let driver = match &self.source {
            ConnectionSource::Sqlite(pool) => DriverConnection::Sqlite(pool.acquire().await?),
            // Boxed, as below, so that each call's future does not grow by the size of the driver's.
            ConnectionSource::Postgres(pool) => DriverConnection::Postgres(Box::pin(pool.acquire()).await?),
        };
        Ok(Lease { driver, _slot: slot })
    }

    /// Runs statements on a connection that is taken for them alone.
    pub(crate) async fn run(&self, queries: Vec<SqlQuery>, cost: ReadCost) -> Result<Vec<QueryOutput>> {
        match self.lease().await? {
            Lease { driver: DriverConnection::Sqlite(driver), _slot } if cost == ReadCost::Long => {
                sqlite::on_blocking_thread(move || driver.run_all(&queries)).await
            }
            mut lease => lease.run(queries).await,
        }
    }
}

impl Lease {
    /// Runs statements in order. PostgreSQL gets them all at once, so they take one round trip.
    pub(crate) async fn run(&mut self, queries: Vec<SqlQuery>) -> Result<Vec<QueryOutput>> {
        match &mut self.driver {
            DriverConnection::Sqlite(driver) => driver.run_all(&queries),
            DriverConnection::Postgres(driver) => Box::pin(driver.run_all(queries)).await,
        }
    }
}
