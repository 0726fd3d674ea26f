//! Transactions, through which every write goes. [`Tx`] explains the two kinds, `group` commits many optimistic ones
//! together, and `change` checks and writes both kinds in two round trips.

mod append;
mod change;
mod group;
mod local_locks;
mod locks;
mod message;
mod permit;
mod retry;
mod tx;
mod writer;

use std::sync::Arc;

use procura_rules::record::RecordEntry;

use self::append::PreparedRecord;
pub(crate) use self::append::{Appender, MAX_BATCH_RECORDS};
use self::change::Change;
use self::group::GroupCommit;
use self::local_locks::{LocalLock, LocalLocks};
pub(crate) use self::locks::{Locks, SHARED_LOCK};
pub(crate) use self::message::NewMessage;
pub use self::message::WebhookBuilder;
pub use self::permit::Permit;
pub use self::retry::{MayConflict, Round, retry_on_conflict};
pub use self::tx::Tx;
pub(crate) use self::writer::Writer;
use crate::db::pool::{ConnectionPool, ConnectionSource};
use crate::db::read_set::ReadSet;
use crate::{Connection, Result};

/// How many connections each kind of write may use at once.
struct WriteConnections {
    record_lanes: usize,
    row_lanes: usize,
    /// For changes that wait for a lock.
    waiting: usize,
    /// For locked transactions.
    ordinary: usize,
    urgent: usize,
}

impl WriteConnections {
    /// These all share SQLite's one connection that writes, in the order in which they ask. So an urgent transaction
    /// waits for at most three others.
    const SQLITE: Self = Self { record_lanes: 1, row_lanes: 0, waiting: 1, ordinary: 1, urgent: 1 };

    /// One lane of each kind keeps about four cores busy.
    fn postgres() -> Self {
        let lanes = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 4).clamp(1, 4));
        Self { record_lanes: lanes, row_lanes: lanes, waiting: 3, ordinary: 6, urgent: 3 }
    }
}

/// Which connections a locked transaction waits for. Urgent ones have their own, so that no flood of calls can hold up
/// a disconnect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    Urgent,
    Ordinary,
}

/// Begins and commits one process's transactions.
#[derive(Debug)]
pub(crate) struct Transactions {
    pub(crate) writer: Arc<Writer>,
    group: GroupCommit,
    ordinary: ConnectionPool,
    urgent: ConnectionPool,
    local_locks: Arc<LocalLocks>,
    /// Urgent transactions queue apart from the rest. Without a queue, a few for one locked customer would take all their
    /// connections.
    urgent_locks: Arc<LocalLocks>,
    webhook_builder: Option<WebhookBuilder>,
}

impl Transactions {
    pub(crate) fn start(
        source: &ConnectionSource,
        writer: Writer,
        webhook_builder: Option<WebhookBuilder>,
    ) -> Self {
        let sizes =
            if source.dialect().is_server { WriteConnections::postgres() } else { WriteConnections::SQLITE };
        let writer = Arc::new(writer);
        Self {
            group: GroupCommit::start(
                Arc::clone(&writer),
                source.pool(sizes.record_lanes + sizes.row_lanes),
                source.pool(sizes.waiting),
                sizes.record_lanes,
                sizes.row_lanes,
            ),
            writer,
            ordinary: source.pool(sizes.ordinary),
            urgent: source.pool(sizes.urgent),
            local_locks: Arc::default(),
            urgent_locks: Arc::default(),
            webhook_builder,
        }
    }

    pub(crate) async fn record(&self, entry: &RecordEntry) -> Result<()> {
        let locks = Locks::for_chains_of(entry.actors.customer()).numbers();
        let records = vec![PreparedRecord::new(entry, self.webhook_builder)?];
        self.group.commit(Change { locks, records, ..Change::default() }).await
    }

    pub(crate) async fn begin_locked(self: &Arc<Self>, locks: Locks, priority: Priority) -> Result<Tx> {
        let (pool, turn) = match priority {
            Priority::Urgent => (&self.urgent, take_turn(&self.urgent_locks, &locks).await?),
            Priority::Ordinary => (&self.ordinary, take_turn(&self.local_locks, &locks).await?),
        };
        let connection = self.writer.begin(pool, locks.numbers()).await?;
        Ok(Tx { connection, locks, change: Change::default(), transactions: Arc::clone(self), _turn: turn })
    }

    /// Begins an optimistic transaction that reads from `connection`, once it is the turn of these locks on this node.
    pub(crate) async fn begin_optimistic(
        self: &Arc<Self>,
        mut connection: Connection,
        locks: Locks,
    ) -> Result<Tx> {
        let turn = take_turn(&self.local_locks, &locks).await?;
        connection.reads = Some(ReadSet::default());
        Ok(Tx { connection, locks, change: Change::default(), transactions: Arc::clone(self), _turn: turn })
    }
}

async fn take_turn(queues: &Arc<LocalLocks>, locks: &Locks) -> Result<Option<LocalLock>> {
    let Some(number) = locks.customer_number().or(locks.numbers().first().copied()) else { return Ok(None) };
    queues.take(number).await.map(Some)
}
