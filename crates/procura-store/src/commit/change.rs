//! Writing any number of changes in two round trips: one that checks them all, and one that writes those which pass.

use std::collections::HashSet;

use procura_formats::request_proof::ReplayMarker;
use procura_rules::record::SeenVersions;

use super::append::{Appender, MAX_BATCH_RECORDS, PreparedRecord};
use super::locks::{self, Locking, lock_number};
use crate::continuity::Continuity;
use crate::db::read_set::Observation;
use crate::db::sql::{Row, SqlQuery, millis, number, query, text};
use crate::{Connection, OneTimeValue, Result, StoreError};

/// What one transaction wants written, and the conditions on which it may be.
#[derive(Debug, Default)]
pub(super) struct Change {
    /// The numbers of the locks that it needs and does not hold yet.
    pub(super) locks: Vec<i64>,
    /// What it has read without those locks, which must still be so.
    pub(super) observations: Vec<Observation>,
    /// The version of the agent registry that it was decided under, if it must be the latest.
    pub(super) registry_version: Option<i64>,
    /// The values that it uses up, none of which may have been used before.
    pub(super) spends: Vec<(OneTimeValue, ReplayMarker)>,
    pub(super) statements: Vec<SqlQuery>,
    pub(super) records: Vec<PreparedRecord>,
    /// The number of the lock of the customer whose version it raises.
    pub(super) customer: Option<i64>,
}

/// What the check made of one change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Its statements wait on the connection, for the commit.
    Staged,
    /// It cannot be judged in this transaction, since somebody else has one of its locks.
    Postponed,
    Refused(StoreError),
}

/// The store as the check found it, and as the changes that have passed so far leave it.
struct Checked {
    registry_version: i64,
    appender: Appender,
    /// The locks that another transaction holds, or under which an earlier change in this one writes.
    busy: HashSet<i64>,
    /// The lock numbers of one-time values that another transaction is spending. Waiting to see whether it commits would
    /// let a replay hold up a batch, so these count as used.
    being_spent: HashSet<i64>,
    spent: HashSet<String>,
    batch_ids: Vec<i64>,
    /// What each change's observations give now, in order.
    observed: std::vec::IntoIter<Vec<Row>>,
}

/// Checks each change under its locks, and defers the statements of those that pass. The locks are then held until the
/// transaction ends, which is why one comparison makes a disconnect immediate on every node.
pub(super) async fn stage(
    connection: &mut Connection,
    continuity: &Continuity,
    changes: &[&Change],
    locking: Locking,
) -> Result<Vec<Verdict>> {
    let mut checked = check(connection, continuity, changes, locking).await?;
    let verdicts = Vec::from_iter(changes.iter().map(|change| checked.judge(change)));
    // A change that is tried again on another connection would find its own one-time value locked, and take that for a
    // replay.
    if !verdicts.contains(&Verdict::Staged) && changes.iter().any(|change| !change.spends.is_empty()) {
        connection.release_locks().await?;
    }
    let passed = changes.iter().zip(&verdicts).filter(|(_, verdict)| **verdict == Verdict::Staged);
    checked.write(connection, &Vec::from_iter(passed.map(|(change, _)| *change)))?;
    Ok(verdicts)
}

/// The first round trip. Each statement sees what was committed before it began, so the locks come first.
async fn check(
    connection: &mut Connection,
    continuity: &Continuity,
    changes: &[&Change],
    locking: Locking,
) -> Result<Checked> {
    let dialect = connection.dialect;
    let markers =
        Vec::from_iter(changes.iter().flat_map(|change| &change.spends).map(|(_, marker)| marker.id));
    let records = Vec::from_iter(changes.iter().flat_map(|change| &change.records));
    let batches = records.len().div_ceil(MAX_BATCH_RECORDS.into());
    let batches = i64::try_from(batches).map_err(StoreError::internal)?;
    let commit_check = continuity.commit_check();
    let fixed = [
        locks::take(dialect, changes.iter().flat_map(|change| change.locks.iter().copied()), locking),
        locks::take(dialect, markers.iter().copied().map(lock_number), Locking::Try),
        Some(commit_check.query.clone()),
        (!markers.is_empty()).then(|| {
            query(format!("SELECT hash FROM spent WHERE hash {}", dialect.in_list(1)))
                .bind_list(markers.iter().map(ToString::to_string))
        }),
        (batches > 0).then(|| Appender::query(dialect, records.iter().map(|record| record.chain.as_str()))),
        // A customer's batches are numbered under their lock, so the log has their records in order.
        (batches > 0).then(|| query(dialect.new_batch_ids).bind(batches)),
    ];
    let observations = changes.iter().flat_map(|change| &change.observations);
    let observations = observations.map(|observation| observation.query.clone()).collect();
    let ([busy, being_spent, state, spent, chains, batch_ids], observed) =
        connection.rows_of_each_and_all(fixed, observations).await?;

    let numbers = |rows: &[Row]| rows.iter().map(|row| number(row, 0)).collect::<Result<Vec<_>>>();
    Ok(Checked {
        registry_version: continuity.judge(&commit_check, &state)?,
        appender: Appender::new(&chains)?,
        busy: HashSet::from_iter(numbers(&busy)?),
        being_spent: HashSet::from_iter(numbers(&being_spent)?),
        spent: spent.iter().map(|row| text(row, 0)).collect::<Result<_>>()?,
        batch_ids: numbers(&batch_ids)?,
        observed: observed.into_iter(),
    })
}

impl Checked {
    fn judge(&mut self, change: &Change) -> Verdict {
        let observed = change.observations.iter().zip(&mut self.observed);
        let changed_reads = observed.filter(|(observation, rows)| observation.rows != *rows).count();
        if change.locks.iter().any(|lock| self.busy.contains(lock)) {
            return Verdict::Postponed;
        }
        let is_used = |marker: &ReplayMarker| {
            self.spent.contains(&marker.id.to_string()) || self.being_spent.contains(&lock_number(marker.id))
        };
        if let Some((kind, _)) = change.spends.iter().find(|(_, marker)| is_used(marker)) {
            return Verdict::Refused(StoreError::Replayed(*kind));
        }
        if changed_reads > 0 {
            return Verdict::Refused(StoreError::Conflict);
        }
        let is_stale = |record: &PreparedRecord| {
            let latest =
                SeenVersions { epoch: self.appender.epoch(&record.chain), register: self.registry_version };
            record.seen.is_some_and(|seen| seen != latest)
        };
        if change.records.iter().any(is_stale)
            || change.registry_version.is_some_and(|version| version != self.registry_version)
        {
            return Verdict::Refused(StoreError::Stale);
        }
        self.spent.extend(change.spends.iter().map(|(_, marker)| marker.id.to_string()));
        if !change.statements.is_empty() {
            self.busy.extend(&change.locks);
        }
        Verdict::Staged
    }

    fn write(mut self, connection: &mut Connection, passed: &[&Change]) -> Result<()> {
        let dialect = connection.dialect;
        connection.deferred.extend(passed.iter().flat_map(|change| change.statements.iter().cloned()));
        let markers =
            Vec::from_iter(passed.iter().flat_map(|change| &change.spends).map(|(_, marker)| marker));
        if !markers.is_empty() {
            let statement = dialect.insert_rows("spent", &["hash", "keep_until"], "");
            let statement = statement.bind_list(markers.iter().map(|marker| marker.id.to_string()));
            connection.defer(statement.bind_list(markers.iter().map(|marker| millis(marker.until))));
        }
        let customers = Vec::from_iter(passed.iter().filter_map(|change| change.customer));
        if !customers.is_empty() {
            let on_conflict = "ON CONFLICT (lock) DO UPDATE SET version = customer_versions.version + 1";
            let statement = dialect.insert_rows("customer_versions", &["lock"], on_conflict);
            connection.defer(statement.bind_list(customers));
        }

        let records = Vec::from_iter(passed.iter().flat_map(|change| &change.records));
        let batches = records.chunks(MAX_BATCH_RECORDS.into());
        let ids =
            self.batch_ids.get(..batches.len()).ok_or_else(|| StoreError::internal("a batch has no id"))?;
        for (batch, id) in batches.zip(ids) {
            connection.defer(query("INSERT INTO batches (id) VALUES ($1)").bind(*id));
            for (place, record) in (id * i64::from(MAX_BATCH_RECORDS)..).zip(batch) {
                self.appender.append(record, place);
                connection.deferred.extend(record.message.as_ref().map(|message| message.queue_in("outbox")));
            }
        }
        self.appender.write(connection);
        Ok(())
    }
}
