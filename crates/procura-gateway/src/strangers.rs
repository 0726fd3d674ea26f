//! Bounds on what callers without a grant can make the gateway write.

use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use jiff::Timestamp;
use procura_rules::record::{Actors, Entry, Event};
use procura_rules::{Code, Refusal};

use crate::Gateway;
use crate::config::Rates;

/// Refusals of strangers that get a record of their own, each minute. The rest are counted.
const RECORDED_A_MINUTE: u32 = 60;

pub(crate) struct Strangers {
    records: Rate,
    calls: Rate,
    registrations: Rate,
    /// How many calls have had no record of their own, and since when.
    tally: Mutex<Option<(u64, Timestamp)>>,
}

struct Rate(Option<DefaultDirectRateLimiter>);

impl Rate {
    fn a_minute(count: u32) -> Self {
        Self(NonZeroU32::new(count).map(|count| RateLimiter::direct(Quota::per_minute(count))))
    }

    fn allows(&self) -> bool {
        self.0.as_ref().is_none_or(|limiter| limiter.check().is_ok())
    }
}

impl Strangers {
    pub(crate) fn new(rates: &Rates) -> Self {
        Self {
            records: Rate::a_minute(RECORDED_A_MINUTE),
            calls: Rate::a_minute(rates.signed_out_calls),
            registrations: Rate::a_minute(rates.registrations),
            tally: Mutex::new(None),
        }
    }

    /// Whether a refusal gets a record of its own. If not, it has been counted.
    pub(crate) fn may_record(&self, now: Timestamp) -> bool {
        let allowed = self.records.allows();
        if !allowed {
            self.count(1, now);
        }
        allowed
    }

    /// A call that reaches the bank must have its own record, so past the rate it is refused instead.
    pub(crate) fn allow_call(&self, now: Timestamp) -> Result<(), Refusal> {
        if self.calls.allows() {
            return Ok(());
        }
        self.count(1, now);
        Err(Refusal::new(
            Code::RateLimited,
            "There are too many signed-out calls. Wait a few seconds, or sign in.",
        ))
    }

    pub(crate) fn allow_registration(&self) -> bool {
        self.registrations.allows()
    }

    fn count(&self, calls: u64, at: Timestamp) {
        let mut tally = self.tally.lock().unwrap_or_else(PoisonError::into_inner);
        *tally =
            Some(tally.map_or((calls, at), |(count, since)| (count.saturating_add(calls), since.min(at))));
    }
}

impl Gateway {
    pub(crate) async fn record_tally(&self) {
        let tally = self.strangers.tally.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some((calls, since)) = tally else { return };
        let entry = Entry::new(Actors::Unverified, Event::Tally { calls, since }, self.clock.now());
        if self.store.record(&entry).await.is_err() {
            self.strangers.count(calls, since);
        }
    }
}
