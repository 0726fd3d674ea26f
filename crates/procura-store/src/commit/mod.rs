//! The group commit.
//!
//! One task owns the connection that writes. It takes every job that is waiting, locks their customers
//! in a fixed order, runs the jobs in one transaction, and answers them all after its one flush. A job is
//! a record, or a [`Tx`]: a turn at the connection, inside a savepoint, so that it fails alone.
//! Urgent jobs have a queue of their own, so that no flood of calls holds up a disconnect.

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

pub(crate) use self::append::PLACES;
use self::append::Sealed;
use self::committer::Committer;
use self::job::{Job, answer};
pub(crate) use self::locks::{SHARED, lock_number};
pub use self::message::Announce;
pub(crate) use self::message::NewMessage;
pub use self::permit::Permit;
use self::thread::Desk;
pub use self::tx::Tx;
use crate::db::connection::Pool;
use crate::db::writer_file_lock::Turnstile;
use crate::{Result, StoreError};

const MAX_QUEUED: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) enum Queue {
    Urgent,
    Ordinary,
}

#[derive(Clone, Debug)]
pub(crate) struct Writer {
    urgent: mpsc::Sender<Job>,
    ordinary: mpsc::Sender<Job>,
    announce: Option<Announce>,
}

impl Writer {
    pub(crate) fn start(pool: Pool, turnstile: Turnstile, announce: Option<Announce>) -> Result<Self> {
        let desk = if let Pool::Sqlite(_) = pool { Desk::with_thread()? } else { Desk::NONE };
        let ((urgent, first), (ordinary, others)) = (mpsc::channel(MAX_QUEUED), mpsc::channel(MAX_QUEUED));
        let committer = Committer { pool, desk, turnstile, announce, connection: Arc::default() };
        tokio::spawn(Arc::new(committer).run(first, others));
        Ok(Self { urgent, ordinary, announce })
    }

    pub(crate) async fn record(&self, entry: &RecordEntry) -> Result<()> {
        let (ack, acked) = oneshot::channel();
        self.submit(Queue::Ordinary, Job::Record(Box::new(Sealed::new(entry, self.announce)?), ack))?;
        answer(acked).await
    }

    pub(crate) async fn begin(
        &self,
        queue: Queue,
        customer: Option<CustomerId>,
        key: Option<Digest>,
    ) -> Result<Tx> {
        let (lend, lent) = oneshot::channel();
        self.submit(queue, Job::Turn(customer, key, lend))?;
        answer(lent).await
    }

    fn submit(&self, queue: Queue, job: Job) -> Result<()> {
        let jobs = match queue {
            Queue::Urgent => &self.urgent,
            Queue::Ordinary => &self.ordinary,
        };
        jobs.try_send(job).map_err(|_| StoreError::unavailable("too many writes are waiting"))
    }
}
