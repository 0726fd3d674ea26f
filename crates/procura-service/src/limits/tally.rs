//! Refusals that come too fast for a record each. One record counts them, so that a flood cannot fill the store.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use futures_util::StreamExt;
use jiff::Timestamp;
use procura_rules::grant::Grant;
use procura_rules::record::{Actors, Event, RecordEntry};
use procura_rules::{GrantId, Rules};
use procura_store::Store;

use super::rate_limit::RateLimit;
use crate::clock::Clock;

/// How many refusals a minute get a record of their own, for each grant that is past a limit and for all unknown
/// callers together.
const RECORDED_A_MINUTE: u32 = 60;
const WRITTEN_AT_ONCE: usize = 64;

/// Counts the refusals that get no record of their own. The counts are by grant, with `None` for unknown callers.
pub(crate) struct RefusalTallies {
    store: Store,
    clock: Clock,
    records: RateLimit<Option<GrantId>>,
    open: Mutex<HashMap<Option<GrantId>, Tally>>,
}

/// The refusals that one record will count.
struct Tally {
    actors: Actors,
    calls: u64,
    since: Timestamp,
}

impl RefusalTallies {
    pub(crate) fn new(store: Store, clock: Clock) -> Self {
        Self {
            store,
            clock,
            records: RateLimit::a_minute(RECORDED_A_MINUTE, "records"),
            open: Mutex::default(),
        }
    }

    /// Whether an unknown caller's refusal gets a record of its own. If not, it has been counted.
    pub(crate) fn may_record(&self) -> bool {
        self.records.allow(&None).inspect_err(|_| self.count_anonymous()).is_ok()
    }

    /// Whether a refusal under this grant gets a record of its own. If not, it has been counted.
    pub(crate) fn may_record_on(&self, rules: &Rules, grant: &Grant, now: Timestamp) -> bool {
        let key = Some(grant.id.clone());
        let count =
            || self.add(key.clone(), Tally { actors: Actors::of(rules, grant, now), calls: 1, since: now });
        self.records.allow(&key).inspect_err(|_| count()).is_ok()
    }

    pub(super) fn count_anonymous(&self) {
        let now = self.clock.now();
        self.add(None, Tally { actors: Actors::Unverified, calls: 1, since: now });
    }

    fn add(&self, key: Option<GrantId>, more: Tally) {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let calls = more.calls;
        let since = more.since;
        let tally = open.entry(key).or_insert(Tally { calls: 0, ..more });
        (tally.calls, tally.since) = (tally.calls.saturating_add(calls), tally.since.min(since));
    }

    /// Writes one record for each count. A count that cannot be written is kept for the next time.
    pub(crate) async fn flush(&self) {
        self.records.forget_idle();
        let open = std::mem::take(&mut *self.open.lock().unwrap_or_else(PoisonError::into_inner));
        let record = |(key, tally): (Option<GrantId>, Tally)| async move {
            let event = Event::Tally { calls: tally.calls, since: tally.since };
            if self
                .store
                .record(&RecordEntry::new(tally.actors.clone(), event, self.clock.now()))
                .await
                .is_err()
            {
                self.add(key, tally);
            }
        };
        futures_util::stream::iter(open).for_each_concurrent(WRITTEN_AT_ONCE, record).await;
    }
}
