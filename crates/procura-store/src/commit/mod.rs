//! The group commit, through which every write goes. One task owns the connection that writes. It takes every job that
//! is waiting, locks their customers in a fixed order, runs the jobs in one database transaction, and answers them all
//! after one flush to disk. A job is either a record or a [`Tx`]. A `Tx` borrows the connection for one turn, inside a
//! savepoint, so that it can fail without failing the batch.

mod append;
mod committer;
mod job;
mod locks;
mod message;
mod permit;
mod thread;
mod tx;

use std::sync::Arc;

use procura_formats::Digest;
use procura_rules::CustomerId;
use procura_rules::record::RecordEntry;
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::append::MAX_BATCH_RECORDS;
use self::append::PreparedRecord;
use self::committer::Committer;
use self::job::{CommitJob, TurnRequest, wait_for_commit, wait_for_turn};
pub(crate) use self::locks::{SHARED_LOCK, lock_number};
pub(crate) use self::message::NewMessage;
pub use self::message::WebhookBuilder;
pub use self::permit::Permit;
use self::thread::CommitThread;
pub use self::tx::Tx;
use crate::db::connection::ConnectionPool;
use crate::db::writer_file_lock::WriterFileLock;
use crate::{Result, StoreError};

const MAX_QUEUED: usize = 4096;

/// Which queue a job waits in. Urgent jobs have their own, so that a flood of calls cannot hold up a disconnect.
#[derive(Clone, Copy)]
pub(crate) enum CommitQueue {
    Urgent,
    Ordinary,
}

/// The handle through which jobs are sent to the task that commits them.
#[derive(Clone, Debug)]
pub(crate) struct GroupCommit {
    urgent: mpsc::Sender<CommitJob>,
    ordinary: mpsc::Sender<CommitJob>,
    webhook_builder: Option<WebhookBuilder>,
}

impl GroupCommit {
    pub(crate) fn start(
        pool: ConnectionPool,
        writer_file_lock: WriterFileLock,
        webhook_builder: Option<WebhookBuilder>,
    ) -> Result<Self> {
        let thread =
            if let ConnectionPool::Sqlite(_) = pool { CommitThread::spawn()? } else { CommitThread::NONE };
        let (urgent, first) = mpsc::channel(MAX_QUEUED);
        let (ordinary, others) = mpsc::channel(MAX_QUEUED);
        let committer =
            Committer { pool, thread, writer_file_lock, webhook_builder, connection: Arc::default() };
        tokio::spawn(Arc::new(committer).run(first, others));
        Ok(Self { urgent, ordinary, webhook_builder })
    }

    pub(crate) async fn record(&self, entry: &RecordEntry) -> Result<()> {
        let (ack, acked) = oneshot::channel();
        self.submit(
            CommitQueue::Ordinary,
            CommitJob::Record(Box::new(PreparedRecord::new(entry, self.webhook_builder)?), ack),
        )?;
        wait_for_commit(acked).await
    }

    pub(crate) async fn begin(
        &self,
        queue: CommitQueue,
        customer: Option<CustomerId>,
        key: Option<Digest>,
    ) -> Result<Tx> {
        let (lend, lent) = oneshot::channel();
        self.submit(queue, CommitJob::Turn(TurnRequest { customer, key, lend }))?;
        wait_for_turn(lent).await
    }

    fn submit(&self, queue: CommitQueue, job: CommitJob) -> Result<()> {
        let jobs = match queue {
            CommitQueue::Urgent => &self.urgent,
            CommitQueue::Ordinary => &self.ordinary,
        };
        jobs.try_send(job).map_err(|_| StoreError::Overloaded)
    }
}
