//! The group commit. Changes queue in lanes, and each lane commits all that wait in it together, so that they share two
//! round trips and one flush to disk.
//!
//! A lane waits for no lock. A change whose lock is taken goes into the next batch, and after that to a queue for that
//! lock alone. So one customer who is locked, by whichever node and for however long, holds up no other.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::change::{Change, Verdict};
use super::locks::Locking;
use super::writer::Writer;
use crate::db::pool::ConnectionPool;
use crate::{Result, StoreError};

const MAX_QUEUED: usize = 4096;
const MAX_BATCH: usize = 256;
/// A batch this large is committed without waiting for more. If every call joined one batch, the cores would be idle
/// during its flush.
const LARGE_BATCH: usize = 16;
/// In how many batches a change tries for its locks before it waits for them. Most locks are held for one round trip.
const TRIES: u8 = 2;
const MAX_WAIT: Duration = Duration::from_secs(15);

/// The handle through which changes are sent to their lanes.
#[derive(Debug)]
pub(super) struct GroupCommit {
    /// For changes that only add records, as each read does.
    record_lanes: Vec<mpsc::Sender<Job>>,
    /// For all others, which take longer to write. If there are none, those share the first.
    row_lanes: Vec<mpsc::Sender<Job>>,
    /// A permit for each change that may be waiting, in whichever queue.
    room: Arc<Semaphore>,
}

struct Job {
    change: Arc<Change>,
    ack: oneshot::Sender<Result<()>>,
    tries: u8,
    _room: OwnedSemaphorePermit,
}

/// What the lanes' tasks share.
struct Committer {
    writer: Arc<Writer>,
    for_lanes: ConnectionPool,
    for_waiting: ConnectionPool,
    /// The changes that wait for locks, by those locks. A task serves each entry for as long as it exists.
    waiting: Mutex<HashMap<Vec<i64>, Vec<Job>>>,
}

impl GroupCommit {
    /// Starts a task for each lane. They end when the result is dropped.
    pub(super) fn start(
        writer: Arc<Writer>,
        for_lanes: ConnectionPool,
        for_waiting: ConnectionPool,
        record_lanes: usize,
        row_lanes: usize,
    ) -> Self {
        let committer = Arc::new(Committer { writer, for_lanes, for_waiting, waiting: Mutex::default() });
        let start_lane = |_| {
            let (lane, jobs) = mpsc::channel(MAX_QUEUED);
            tokio::spawn(Arc::clone(&committer).run_lane(jobs));
            lane
        };
        Self {
            record_lanes: (0..record_lanes).map(start_lane).collect(),
            row_lanes: (0..row_lanes).map(start_lane).collect(),
            room: Arc::new(Semaphore::new(MAX_QUEUED)),
        }
    }

    /// Returns once the change is on disk, or has been refused.
    pub(super) async fn commit(&self, change: Change) -> Result<()> {
        let room = Arc::clone(&self.room).try_acquire_owned().map_err(|_| StoreError::Overloaded)?;
        let is_light = change.statements.is_empty() || self.row_lanes.is_empty();
        let lanes = if is_light { &self.record_lanes } else { &self.row_lanes };
        // One customer's changes always take the same lane, so that they do not contend for their own lock.
        let choice = change.locks.first().map_or(0, |lock| usize::from(lock.to_le_bytes()[0]));
        let lane = choice.checked_rem(lanes.len()).and_then(|index| lanes.get(index));
        let (ack, acked) = oneshot::channel();
        let job = Job { change: Arc::new(change), ack, tries: 0, _room: room };
        lane.and_then(|lane| lane.try_send(job).ok())
            .ok_or_else(|| StoreError::internal("the group commit has ended"))?;
        match tokio::time::timeout(MAX_WAIT, acked).await {
            Ok(Ok(result)) => result,
            _ => Err(StoreError::CommitUnconfirmed("the commit took too long".to_owned())),
        }
    }
}

impl Committer {
    async fn run_lane(self: Arc<Self>, mut queue: mpsc::Receiver<Job>) {
        let mut jobs = Vec::new();
        while !jobs.is_empty() || queue.recv_many(&mut jobs, MAX_BATCH).await > 0 {
            gather(&mut queue, &mut jobs).await;
            for mut job in self.commit(&self.for_lanes, std::mem::take(&mut jobs), Locking::Try).await {
                job.tries += 1;
                if job.tries < TRIES { jobs.push(job) } else { self.wait_for_locks(job) }
            }
        }
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<Vec<i64>, Vec<Job>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_for_locks(self: &Arc<Self>, job: Job) {
        let locks = job.change.locks.clone();
        let start_task = |locks: &Vec<i64>| {
            tokio::spawn(Arc::clone(self).serve_waiting(locks.clone()));
            Vec::new()
        };
        self.waiting().entry(locks).or_insert_with_key(start_task).push(job);
    }

    async fn serve_waiting(self: Arc<Self>, locks: Vec<i64>) {
        let mut jobs = Vec::new();
        loop {
            {
                let mut waiting = self.waiting();
                if let Some(queue) = waiting.get_mut(&locks) {
                    jobs.extend(queue.drain(..queue.len().min(MAX_BATCH - jobs.len())));
                }
                if jobs.is_empty() {
                    waiting.remove(&locks);
                    return;
                }
            }
            jobs = self.commit(&self.for_waiting, jobs, Locking::Wait).await;
        }
    }

    /// Commits jobs together and answers them. Returns those that were postponed.
    async fn commit(&self, pool: &ConnectionPool, mut jobs: Vec<Job>, locking: Locking) -> Vec<Job> {
        // A change that writes rows postpones whatever comes after it under the same lock, so records go first.
        jobs.sort_by_key(|job| !job.change.statements.is_empty());
        let attempt = async |jobs: &[Job]| {
            let changes = jobs.iter().map(|job| Arc::clone(&job.change)).collect();
            self.writer.commit_batch(pool, changes, locking).await
        };
        let verdicts = match attempt(&jobs).await {
            Ok(verdicts) => verdicts,
            // Nothing was written. One change may be to blame, and it must fail alone.
            Err(StoreError::QueryFailed(_)) if jobs.len() > 1 => {
                let mut verdicts = Vec::new();
                for job in jobs.chunks(1) {
                    verdicts.extend(attempt(job).await.unwrap_or_else(|error| vec![Verdict::Refused(error)]));
                }
                verdicts
            }
            Err(error) => vec![Verdict::Refused(error); jobs.len()],
        };
        let mut postponed = Vec::new();
        for (job, verdict) in jobs.into_iter().zip(verdicts) {
            // A caller may have stopped waiting for its answer.
            match verdict {
                Verdict::Staged => drop(job.ack.send(Ok(()))),
                Verdict::Refused(error) => drop(job.ack.send(Err(error))),
                Verdict::Postponed => postponed.push(job),
            }
        }
        postponed
    }
}

/// Adds to a batch whatever more arrives without waiting, since a commit costs much the same however many it serves. It
/// lets the tasks that are ready run, and stops when that brings nothing or the batch reaches [`LARGE_BATCH`].
async fn gather(queue: &mut mpsc::Receiver<Job>, jobs: &mut Vec<Job>) {
    loop {
        if jobs.len() < LARGE_BATCH {
            tokio::task::yield_now().await;
        }
        let count = jobs.len();
        jobs.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(MAX_BATCH - count));
        if jobs.len() == count || jobs.len() >= LARGE_BATCH {
            return;
        }
    }
}
