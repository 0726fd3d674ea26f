//! The task that owns the writing connection, and commits the waiting jobs in batches.

use std::collections::BTreeSet;
use std::sync::Arc;

use procura_formats::Digest;
use procura_rules::CustomerId;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot};

use super::append::{MAX_BATCH_RECORDS, PreparedRecord};
use super::job::{Ack, CommitJob, TurnRequest, WriterConnection};
use super::locks::{SHARED_LOCK, lock_number};
use super::thread::CommitThread;
use crate::db::connection::ConnectionPool;
use crate::db::sql::{SqlQuery, query};
use crate::db::writer_file_lock::WriterFileLock;
use crate::{Connection, Result, Tx, WebhookBuilder};

const MAX_BATCH: usize = MAX_BATCH_RECORDS as usize;
/// A batch this large is committed without waiting for more. If every call joined one batch, the cores would be idle
/// during its flush.
const LARGE_BATCH: usize = 16;
/// The state of the task that commits.
pub(super) struct Committer {
    pub(super) pool: ConnectionPool,
    pub(super) thread: CommitThread,
    pub(super) writer_file_lock: WriterFileLock,
    pub(super) webhook_builder: Option<WebhookBuilder>,
    pub(super) connection: Arc<Mutex<Option<Connection>>>,
}

impl Committer {
    pub(super) async fn run(
        self: Arc<Self>,
        mut urgent: mpsc::Receiver<CommitJob>,
        mut ordinary: mpsc::Receiver<CommitJob>,
    ) {
        loop {
            let mut first = Vec::new();
            let mut others = Vec::new();
            let jobs = tokio::select! {
                biased;
                1.. = urgent.recv_many(&mut first, MAX_BATCH) => first,
                1.. = ordinary.recv_many(&mut others, MAX_BATCH) => gather(&mut ordinary, others, &urgent).await,
                else => return,
            };
            // A failed batch drops its jobs, and each caller takes that as the failure.
            if let Err(error) = self.commit(jobs).await {
                tracing::error!(%error, "a commit failed");
                self.disconnect().await;
            }
        }
    }

    async fn commit(self: &Arc<Self>, jobs: Vec<CommitJob>) -> Result<()> {
        let locks = self.pool.dialect().lock.map(|sql| query(sql).bind(lock_numbers(&jobs)));
        let mut records = Vec::new();
        let mut record_acks = Vec::new();
        let mut turns = Vec::new();
        for job in jobs {
            match job {
                CommitJob::Record(prepared, ack) => {
                    records.push(*prepared);
                    record_acks.push(ack);
                }
                CommitJob::Turn(request) => turns.push(request),
            }
        }
        let mut turn_acks = Vec::new();
        let begin = Arc::clone(self).begin(locks);
        let end = Arc::clone(self).end(records);
        let verdicts = if turns.is_empty() {
            self.thread
                .run(async {
                    begin.await?;
                    end.await
                })
                .await?
        } else {
            self.thread.run(begin).await?;
            for request in turns {
                turn_acks.extend(self.turn(request).await?);
            }
            self.thread.run(end).await?
        };
        let committed_turns = turn_acks.into_iter().map(|ack| (ack, Ok(())));
        for (ack, result) in committed_turns.chain(record_acks.into_iter().zip(verdicts)) {
            // Its caller may have stopped waiting.
            let _ = ack.send(result);
        }
        Ok(())
    }

    async fn begin(self: Arc<Self>, locks: Option<SqlQuery>) -> Result<()> {
        let try_to_begin = async || {
            let mut connection = self.connection().await?;
            let begin = query(connection.dialect.begin);
            self.writer_file_lock.while_locked(connection.run(begin)).await
        };
        // The database may have restarted while the connection lay idle.
        if try_to_begin().await.is_err() {
            self.disconnect().await;
            try_to_begin().await?;
        }
        if let Some(locks) = locks {
            self.connection().await?.rows(locks).await?;
        }
        Ok(())
    }

    /// Lends the connection to one transaction. Returns where to acknowledge the commit, or `None` if the transaction
    /// was rolled back.
    async fn turn(&self, request: TurnRequest) -> Result<Option<Ack>> {
        let TurnRequest { customer, key, lend } = request;
        let mut connection = self.connection().await?;
        connection.run(query("SAVEPOINT turn")).await?;
        let (finish, finished) = oneshot::channel();
        drop(lend.send(Ok(Tx { connection, customer, key, webhook_builder: self.webhook_builder, finish })));
        let ack = finished.await.ok();

        let mut connection = self.connection().await?;
        if ack.is_none() {
            connection.run(query("ROLLBACK TO SAVEPOINT turn")).await?;
        }
        connection.run(query("RELEASE SAVEPOINT turn")).await?;
        Ok(ack)
    }

    async fn end(self: Arc<Self>, records: Vec<PreparedRecord>) -> Result<Vec<Result<()>>> {
        let mut connection = self.connection().await?;
        let verdicts = connection.append(records).await?;
        connection.run(query("COMMIT")).await.map(|_| verdicts)
    }

    /// Takes the writing connection, waiting for any transaction that has borrowed it. A new connection is made only
    /// after [`Self::disconnect`], so never in the middle of a batch.
    async fn connection(&self) -> Result<WriterConnection> {
        let mut slot = Arc::clone(&self.connection).lock_owned().await;
        let connection = match slot.take() {
            Some(connection) => connection,
            None => self.pool.writer().await?,
        };
        Ok(OwnedMutexGuard::map(slot, |slot| slot.insert(connection)))
    }

    /// Closing the connection is the one rollback that always works.
    async fn disconnect(&self) {
        if let Some(mut connection) = self.connection.lock().await.take() {
            connection.discard();
        }
    }
}

/// Adds to a batch of records whatever more arrives without waiting, since a commit costs much the same however many it
/// serves. It lets the tasks that are ready run, and stops when that brings nothing, the batch reaches [`LARGE_BATCH`],
/// or an urgent job waits. A batch with a transaction in it is not grown, because transactions run one after another.
async fn gather(
    queue: &mut mpsc::Receiver<CommitJob>,
    mut jobs: Vec<CommitJob>,
    urgent: &mpsc::Receiver<CommitJob>,
) -> Vec<CommitJob> {
    let mut count = 0;
    while count < jobs.len()
        && jobs.len() < LARGE_BATCH
        && urgent.is_empty()
        && jobs.iter().all(|job| matches!(job, CommitJob::Record(..)))
    {
        tokio::task::yield_now().await;
        count = jobs.len();
        jobs.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(MAX_BATCH - count));
    }
    jobs
}

/// The locks that a batch needs: one for each customer and key. They are sorted, so that two nodes cannot deadlock.
fn lock_numbers(jobs: &[CommitJob]) -> Vec<i64> {
    let of = |customer: &CustomerId| Digest::of(customer.as_str());
    let locks = jobs.iter().flat_map(|job| match job {
        CommitJob::Record(prepared, _) => [Some(prepared.customer.as_ref().map_or(SHARED_LOCK, of)), None],
        CommitJob::Turn(request) => [request.customer.as_ref().map(of), request.key],
    });
    locks.flatten().map(lock_number).collect::<BTreeSet<_>>().into_iter().collect()
}
