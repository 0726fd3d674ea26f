//! Noticing that the store has gone back in time, before one more call is admitted.
//!
//! Each commit leaves a *mark*, a row with a count that only grows, and the process remembers the marks that were
//! acknowledged. A store that lacks one has lost commits. Each commit checks the latest mark, and each new connection
//! checks them all before it writes. Whoever finds one missing stops the store, for every node.
//!
//! The lost commits may be another node's. So after a failover nobody writes until each node that was running has
//! checked its own marks. Nodes commit a heartbeat twice a second, which shows that they are running and gives even an
//! idle one something to miss.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use procura_formats::random;

use crate::db::dialect::Dialect;
use crate::db::sql::{Row, SqlQuery, number, optional, query, str, text};
use crate::{Connection, Result, StoreError};

/// The values of `store_state.stopped_by`.
pub(crate) const LOST_COMMITS: &str = "lost commits";
pub(crate) const RESTORE: &str = "restore";
/// A node counts as running if its heartbeat is no older than this.
pub(crate) const RUNNING_WITHIN_MILLIS: i64 = 5000;

/// What this process knows of the store's past.
#[derive(Debug)]
pub(crate) struct Continuity {
    /// The store's generation when this process opened it. A restore begins a new one. `None` in the process that
    /// restores it, which nothing here stops.
    generation: Option<i64>,
    /// This process's id in the table `nodes`, where it has a row if it has committed a heartbeat.
    pub(crate) node: i64,
    memory: Mutex<Memory>,
}

#[derive(Debug, Default)]
struct Memory {
    commits: i64,
    /// The highest acknowledged count of each mark, by its id.
    acknowledged: BTreeMap<i64, i64>,
    latest: Option<(i64, i64)>,
    /// The ids of the marks that no commit is using. They take turns, so that none grows old enough to be swept.
    free: VecDeque<i64>,
}

/// One commit's mark. Commits that run at the same time have different rows, so that none waits for another.
pub(crate) struct CommitMark<'c> {
    continuity: &'c Continuity,
    id: i64,
    count: i64,
}

/// The query with which a commit checks the store, and the count that it must find.
pub(crate) struct CommitCheck {
    pub(crate) query: SqlQuery,
    latest_count: i64,
}

pub(crate) fn random_id() -> i64 {
    i64::from_be_bytes(random::bytes())
}

impl Continuity {
    pub(crate) fn new(generation: Option<i64>) -> Self {
        Self { generation, node: random_id(), memory: Mutex::default() }
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn next_mark(&self) -> CommitMark<'_> {
        let mut memory = self.memory();
        memory.commits += 1;
        CommitMark {
            continuity: self,
            id: memory.free.pop_front().unwrap_or_else(random_id),
            count: memory.commits,
        }
    }

    pub(crate) fn commit_check(&self) -> CommitCheck {
        let (id, latest_count) = self.memory().latest.unwrap_or_default();
        let sql = "SELECT generation, stopped_by, (SELECT commits FROM commit_marks WHERE id = $1), \
                   (SELECT version FROM register) FROM store_state";
        CommitCheck { query: query(sql).bind(id), latest_count }
    }

    /// Judges the result of a [`CommitCheck`], and returns the version of the agent registry.
    pub(crate) fn judge(&self, check: &CommitCheck, rows: &[Row]) -> Result<i64> {
        let state = rows.first().ok_or_else(missing_state)?;
        self.check_state(state, optional(state, 2, number)?.unwrap_or(0) < check.latest_count)?;
        Ok(optional(state, 3, number)?.unwrap_or(0))
    }

    /// `state` begins with the columns `generation, stopped_by`.
    fn check_state(&self, state: &Row, lacks_a_mark: bool) -> Result<()> {
        let Some(generation) = self.generation else { return Ok(()) };
        match optional(state, 1, str)? {
            Some(RESTORE) => Err(StoreError::RestoreUnfinished),
            _ if number(state, 0)? != generation => Err(StoreError::Replaced),
            None if !lacks_a_mark => Ok(()),
            _ => Err(StoreError::WentBackInTime),
        }
    }

    /// Checks that the database takes writes, and lacks no commit of any node's. The connection must be in no
    /// transaction, since what this finds is written at once.
    pub(crate) async fn verify(&self, connection: &mut Connection) -> Result<()> {
        let acknowledged = self.memory().acknowledged.clone();
        let marks =
            format!("SELECT id, commits FROM commit_marks WHERE id {}", connection.dialect.in_list(1));
        let [server, state, marks] = connection
            .rows_of_each([
                Some(query(connection.dialect.describe_server)),
                Some(query("SELECT generation, stopped_by, server FROM store_state")),
                Some(query(marks).bind_list(acknowledged.keys().copied())),
            ])
            .await?;
        let (server, state) = server.first().zip(state.first()).ok_or_else(missing_state)?;
        // A standby may lag and harm nobody, so its marks are not judged.
        if number(server, 1)? != 0 {
            return Err(StoreError::ReadOnly);
        }
        let stored = marks.iter().map(|row| Ok((number(row, 0)?, number(row, 1)?)));
        let stored = stored.collect::<Result<BTreeMap<_, _>>>()?;
        let lacks_a_mark = acknowledged.iter().any(|(id, count)| stored.get(id) < Some(count));
        let checked = self.check_state(state, lacks_a_mark);
        if checked == Err(StoreError::WentBackInTime) && optional(state, 1, str)?.is_none() {
            let sql = "UPDATE store_state SET stopped_by = $1 WHERE generation = $2 AND stopped_by IS NULL";
            connection.rows(query(sql).bind(LOST_COMMITS).bind(self.generation)).await?;
        }
        checked?;
        if self.generation.is_some() && str(state, 2)? != str(server, 0)? {
            self.vouch_for(connection, text(server, 0)?).await?;
        }
        Ok(())
    }

    /// Notes that this node has found all its marks on a new server. Succeeds once every running node has.
    ///
    /// A node that died with the old server is waited for until an administrator confirms the failover. Nothing in the
    /// database shows whether this server was the standby that the node's last commits had waited for.
    async fn vouch_for(&self, connection: &mut Connection, server: String) -> Result<()> {
        let vouch =
            query("UPDATE nodes SET vouches_for = $1 WHERE id = $2").bind(server.as_str()).bind(self.node);
        let count = "SELECT COUNT(*), COUNT(CASE WHEN vouches_for = $1 THEN 1 END) \
                     FROM nodes WHERE seen_at > (SELECT MAX(seen_at) FROM nodes) - $2";
        let count = query(count).bind(server.as_str()).bind(RUNNING_WITHIN_MILLIS);
        let [_, mut counts] = connection.rows_of_each([Some(vouch), Some(count)]).await?;
        let counts = counts.pop().unwrap_or_default();
        let running = number(&counts, 0)?;
        let vouching = number(&counts, 1)?;
        if vouching == 0 || vouching < running {
            return Err(StoreError::FailoverUnconfirmed);
        }
        connection.rows(query("UPDATE store_state SET server = $1").bind(server)).await?;
        tracing::warn!(running, "the database has failed over, and no node misses a commit");
        Ok(())
    }
}

pub(crate) fn missing_state() -> StoreError {
    StoreError::missing("store_state", "its one row")
}

impl CommitMark<'_> {
    /// A commit that was given up may still arrive after a later one, and must not lower the count.
    pub(crate) fn statement(&self, dialect: &Dialect) -> SqlQuery {
        let sql = format!(
            "INSERT INTO commit_marks (id, commits, written_at) VALUES ($1, $2, {}) ON CONFLICT (id) DO UPDATE SET \
             commits = excluded.commits, written_at = excluded.written_at WHERE excluded.commits > commit_marks.commits",
            dialect.now
        );
        query(sql).bind(self.id).bind(self.count)
    }

    /// Remembers the mark, once the database has acknowledged its commit.
    pub(crate) fn acknowledge(self) {
        let mut memory = self.continuity.memory();
        memory.acknowledged.insert(self.id, self.count);
        memory.latest = Some((self.id, self.count));
    }
}

impl Drop for CommitMark<'_> {
    fn drop(&mut self) {
        self.continuity.memory().free.push_back(self.id);
    }
}
