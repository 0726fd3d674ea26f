//! Refusals that come too fast for a record each. One record counts them, so that a flood cannot fill the store.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use futures_util::StreamExt;
use jiff::Timestamp;
use procura_rules::grant::Grant;
use procura_rules::record::{Actors, Entry, Event};
use procura_rules::{GrantId, Refusal, Rules};

use super::Address;
use super::rates::Rate;
use crate::Gateway;

/// For each grant that is past a limit, and for all strangers together.
const RECORDED_A_MINUTE: u32 = 60;
const WRITTEN_AT_ONCE: usize = 64;

/// By grant, with `None` for strangers.
pub(crate) struct Tallies {
    records: Rate<Option<GrantId>>,
    open: Mutex<HashMap<Option<GrantId>, Tally>>,
}

struct Tally {
    actors: Actors,
    calls: u64,
    since: Timestamp,
}

impl Tallies {
    pub(crate) fn new() -> Self {
        Self { records: Rate::a_minute(RECORDED_A_MINUTE, "records"), open: Mutex::default() }
    }

    /// Whether a stranger's refusal gets a record of its own. If not, it has been counted.
    pub(crate) fn may_record(&self, now: Timestamp) -> bool {
        self.records.allow(&None).inspect_err(|_| self.count_stranger(now)).is_ok()
    }

    /// The same, for a request that is past a limit of its grant's, or a proof that came with no token.
    pub(crate) fn may_record_on(&self, rules: &Rules, grant: &Grant, now: Timestamp) -> bool {
        let key = Some(grant.id.clone());
        let count =
            || self.add(key.clone(), Tally { actors: Actors::of(rules, grant, now), calls: 1, since: now });
        self.records.allow(&key).inspect_err(|_| count()).is_ok()
    }

    fn count_stranger(&self, now: Timestamp) {
        self.add(None, Tally { actors: Actors::Unverified, calls: 1, since: now });
    }

    fn add(&self, key: Option<GrantId>, more: Tally) {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let (calls, since) = (more.calls, more.since);
        let tally = open.entry(key).or_insert(Tally { calls: 0, ..more });
        (tally.calls, tally.since) = (tally.calls.saturating_add(calls), tally.since.min(since));
    }
}

impl Gateway {
    /// A call that reaches the bank must have its own record, so past the rate it is refused instead.
    pub(crate) fn allow_signed_out(&self, address: Address) -> Result<(), Refusal> {
        self.rates.allow_signed_out(address).inspect_err(|_| self.tallies.count_stranger(self.clock.now()))
    }

    pub(crate) async fn record_tallies(&self) {
        self.tallies.records.forget_idle();
        let open = std::mem::take(&mut *self.tallies.open.lock().unwrap_or_else(PoisonError::into_inner));
        let record = |(key, tally): (Option<GrantId>, Tally)| async move {
            let event = Event::Tally { calls: tally.calls, since: tally.since };
            if self.store.record(&Entry::new(tally.actors.clone(), event, self.clock.now())).await.is_err() {
                self.tallies.add(key, tally);
            }
        };
        futures_util::stream::iter(open).for_each_concurrent(WRITTEN_AT_ONCE, record).await;
    }
}
