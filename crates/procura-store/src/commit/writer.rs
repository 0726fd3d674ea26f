//! Beginning and committing the database's own transactions.

use std::sync::Arc;

use super::change::{Change, Verdict, stage};
use super::locks::{self, Locking};
use crate::continuity::Continuity;
use crate::db::commit_thread::CommitThread;
use crate::db::pool::{ConnectionPool, DriverConnection};
use crate::db::write_ahead_log::WriteAheadLog;
use crate::db::writer_file_lock::WriterFileLock;
use crate::{Connection, Result, StoreError};

/// What every transaction that writes has in common.
#[derive(Debug)]
pub(crate) struct Writer {
    pub(crate) continuity: Continuity,
    pub(crate) thread: CommitThread,
    pub(crate) file_lock: WriterFileLock,
    /// `None` on PostgreSQL, which looks after its own.
    pub(crate) log: Option<WriteAheadLog>,
}

impl Writer {
    /// Takes a connection, begins a transaction on it, and waits for these locks.
    pub(super) async fn begin(
        self: &Arc<Self>,
        pool: &ConnectionPool,
        locks: Vec<i64>,
    ) -> Result<Connection> {
        let mut connection = self.connect(pool).await?;
        let writer = Arc::clone(self);
        let begin = async move {
            writer.begin_on(&mut connection).await?;
            if let Some(take) = locks::take(connection.dialect, locks, Locking::Wait) {
                connection.rows(take).await?;
            }
            Ok(connection)
        };
        self.thread.run(begin).await
    }

    /// Stages a change in a transaction from [`Self::begin`].
    pub(super) async fn stage(&self, connection: &mut Connection, change: &Change) -> Result<()> {
        match stage(connection, &self.continuity, &[change], Locking::Wait).await?.pop() {
            Some(Verdict::Staged) => Ok(()),
            Some(Verdict::Refused(error)) => Err(error),
            _ => Err(StoreError::internal("a transaction lacks a lock that it has waited for")),
        }
    }

    /// Commits a transaction from [`Self::begin`].
    pub(super) async fn commit(self: &Arc<Self>, mut connection: Connection) -> Result<()> {
        let writer = Arc::clone(self);
        self.thread.run(async move { writer.commit_on(&mut connection).await }).await
    }

    /// Checks and commits changes together, in one transaction.
    pub(super) async fn commit_batch(
        self: &Arc<Self>,
        pool: &ConnectionPool,
        changes: Vec<Arc<Change>>,
        locking: Locking,
    ) -> Result<Vec<Verdict>> {
        let mut connection = self.connect(pool).await?;
        let writer = Arc::clone(self);
        let commit = async move {
            writer.begin_on(&mut connection).await?;
            let changes = Vec::from_iter(changes.iter().map(Arc::as_ref));
            let verdicts = stage(&mut connection, &writer.continuity, &changes, locking).await?;
            if verdicts.contains(&Verdict::Staged) {
                writer.commit_on(&mut connection).await?;
            }
            Ok(verdicts)
        };
        self.thread.run(commit).await
    }

    /// A failover breaks every connection, so each new one is verified before its first write.
    async fn connect(&self, pool: &ConnectionPool) -> Result<Connection> {
        let mut connection = Connection::held(pool).await?;
        if is_verified(&mut connection)?.is_some_and(|is_verified| !*is_verified) {
            Box::pin(self.continuity.verify(&mut connection)).await?;
            is_verified(&mut connection)?.into_iter().for_each(|is_verified| *is_verified = true);
        }
        Ok(connection)
    }

    async fn begin_on(&self, connection: &mut Connection) -> Result<()> {
        let Some(log) = &self.log else { return connection.begin() };
        log.make_room(connection).await?;
        connection.begin()?;
        self.file_lock.while_locked(connection.flush()).await
    }

    async fn commit_on(&self, connection: &mut Connection) -> Result<()> {
        let mark = self.continuity.next_mark();
        connection.defer(mark.statement(connection.dialect));
        connection.commit().await?;
        mark.acknowledge();
        Ok(())
    }
}

/// `None` on SQLite, where the check in each commit is enough.
fn is_verified(connection: &mut Connection) -> Result<Option<&mut bool>> {
    match connection.driver()? {
        DriverConnection::Postgres(driver) => driver.is_verified().map(Some),
        DriverConnection::Sqlite(_) => Ok(None),
    }
}
