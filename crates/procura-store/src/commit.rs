//! The group commit.
//!
//! One task owns the connection that writes. It takes every job that is waiting, locks their customers
//! in a fixed order, runs the jobs in one transaction, and answers them all after its one flush. A job is
//! a record, or a [`Tx`]: a turn at the connection, inside a savepoint, so that it fails alone.
//! Urgent jobs have a queue of their own, so that no flood of calls holds up a disconnect.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use procura_formats::Digest;
use procura_rules::CustomerId;
use procura_rules::record::Entry;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot};

use crate::chains::Sealed;
use crate::open::Dialect;
use crate::pool::Pool;
use crate::turnstile::Turnstile;
use crate::{Announce, Connection, Result, StoreError};

const MAX_QUEUED: usize = 4096;
const MAX_BATCH: usize = crate::log::PLACES as usize;
const MAX_WAIT: Duration = Duration::from_secs(15);

/// The lock of the chains that are no customer's.
pub(crate) const SHARED: Digest = Digest::ZERO;

type Ack = oneshot::Sender<Result<()>>;

enum Job {
    Record(Box<Sealed>, Ack),
    Turn(Option<CustomerId>, Option<Digest>, oneshot::Sender<Result<Tx>>),
}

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
    pub(crate) fn start(
        pool: Pool,
        turnstile: Turnstile,
        dialect: &'static Dialect,
        announce: Option<Announce>,
    ) -> Self {
        let ((urgent, first), (ordinary, others)) = (mpsc::channel(MAX_QUEUED), mpsc::channel(MAX_QUEUED));
        tokio::spawn(Committer { pool, turnstile, dialect, announce, connection: None }.run(first, others));
        Self { urgent, ordinary, announce }
    }

    pub(crate) async fn record(&self, entry: &Entry) -> Result<()> {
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

async fn answer<T>(receiver: oneshot::Receiver<Result<T>>) -> Result<T> {
    match tokio::time::timeout(MAX_WAIT, receiver).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(StoreError::unavailable("the transaction failed")),
        Err(_) => Err(StoreError::unavailable("the commit took too long")),
    }
}

/// A transaction. Dropping it without [`Tx::commit`] undoes it.
#[derive(Debug)]
pub struct Tx {
    connection: OwnedMutexGuard<Connection>,
    customer: Option<CustomerId>,
    key: Option<Digest>,
    pub(crate) announce: Option<Announce>,
    pub(crate) dialect: &'static Dialect,
    finish: oneshot::Sender<Ack>,
}

impl Tx {
    /// Returns once the changes are on disk.
    pub async fn commit(self) -> Result<()> {
        let (ack, acked) = oneshot::channel();
        drop(self.connection);
        self.finish.send(ack).map_err(|_| StoreError::unavailable("the transaction failed"))?;
        answer(acked).await
    }

    /// Everything of a customer's is written under their lock, and the chains of no customer under [`SHARED`].
    pub(crate) fn holding(&mut self, customer: Option<&CustomerId>) -> Result<&mut Connection> {
        if customer.map_or(self.key == Some(SHARED), |_| customer == self.customer.as_ref()) {
            Ok(&mut self.connection)
        } else {
            Err(StoreError::unavailable("this transaction does not hold that customer's lock"))
        }
    }
}

impl Deref for Tx {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}

struct Committer {
    pool: Pool,
    turnstile: Turnstile,
    dialect: &'static Dialect,
    announce: Option<Announce>,
    connection: Option<Arc<Mutex<Connection>>>,
}

impl Committer {
    async fn run(mut self, mut urgent: mpsc::Receiver<Job>, mut ordinary: mpsc::Receiver<Job>) {
        loop {
            let (mut first, mut others) = (Vec::new(), Vec::new());
            let jobs = tokio::select! {
                biased;
                1.. = urgent.recv_many(&mut first, MAX_BATCH) => first,
                1.. = ordinary.recv_many(&mut others, MAX_BATCH) => others,
                else => return,
            };
            // A failed batch drops its jobs, and each caller takes that as the failure.
            if let Err(error) = self.commit(jobs).await {
                tracing::error!(%error, "a commit failed");
                self.disconnect().await;
            }
        }
    }

    /// Closing the connection is the one rollback that always works.
    async fn disconnect(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.lock().await.discard();
        }
    }

    async fn begin(&mut self) -> Result<Arc<Mutex<Connection>>> {
        let connection = match &self.connection {
            Some(connection) => Arc::clone(connection),
            None => Arc::clone(
                self.connection.insert(Arc::new(Mutex::new(Connection::acquire(&self.pool).await?))),
            ),
        };
        self.turnstile
            .pass(async { connection.lock().await.run(sqlx::query(self.dialect.begin)).await })
            .await?;
        Ok(connection)
    }

    async fn commit(&mut self, jobs: Vec<Job>) -> Result<()> {
        let connection = match self.begin().await {
            Ok(connection) => connection,
            // The database may have restarted while the connection lay idle.
            Err(_) => {
                self.disconnect().await;
                self.begin().await?
            }
        };
        if let Some(lock) = self.dialect.lock {
            connection.lock().await.rows(sqlx::query(lock).bind(lock_keys(&jobs))).await?;
        }

        let (mut records, mut record_acks, mut answers) = (Vec::new(), Vec::new(), Vec::new());
        for job in jobs {
            match job {
                Job::Record(sealed, ack) => {
                    records.push(*sealed);
                    record_acks.push(ack);
                }
                Job::Turn(customer, key, lend) => answers
                    .extend(self.turn(&connection, (customer, key), lend).await?.map(|ack| (ack, Ok(())))),
            }
        }
        let mut connection = connection.lock().await;
        answers.extend(record_acks.into_iter().zip(connection.append(&records).await?));
        connection.run(sqlx::query("COMMIT")).await?;
        for (ack, result) in answers {
            // Its caller may have stopped waiting.
            let _ = ack.send(result);
        }
        Ok(())
    }

    /// Lends the connection for one turn. Returns whom to answer, if they kept their changes.
    async fn turn(
        &self,
        connection: &Arc<Mutex<Connection>>,
        (customer, key): (Option<CustomerId>, Option<Digest>),
        lend: oneshot::Sender<Result<Tx>>,
    ) -> Result<Option<Ack>> {
        let mut lent = Arc::clone(connection).lock_owned().await;
        lent.run(sqlx::query("SAVEPOINT turn")).await?;
        let (finish, finished) = oneshot::channel();
        drop(lend.send(Ok(Tx {
            connection: lent,
            customer,
            key,
            announce: self.announce,
            dialect: self.dialect,
            finish,
        })));
        let ack = finished.await.ok();

        let mut connection = connection.lock().await;
        if ack.is_none() {
            connection.run(sqlx::query("ROLLBACK TO SAVEPOINT turn")).await?;
        }
        connection.run(sqlx::query("RELEASE SAVEPOINT turn")).await?;
        Ok(ack)
    }
}

/// One lock for each customer and key, and one for the chains of no customer. Every node takes them in order.
fn lock_keys(jobs: &[Job]) -> String {
    let of = |customer: &CustomerId| Digest::of(customer.as_str());
    let locks = jobs.iter().flat_map(|job| match job {
        Job::Record(sealed, _) => [Some(sealed.customer.as_ref().map_or(SHARED, of)), None],
        Job::Turn(customer, key, _) => [customer.as_ref().map(of), *key],
    });
    locks
        .flatten()
        .map(lock_number)
        .collect::<BTreeSet<_>>()
        .iter()
        .map(i64::to_string)
        .collect::<Vec<_>>()
        .join(",")
}

pub(crate) fn lock_number(lock: Digest) -> i64 {
    lock.as_bytes().first_chunk().map_or(0, |bytes| i64::from_be_bytes(*bytes))
}
