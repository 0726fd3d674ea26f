//! Bounds on how fast callers can make one node write, and on each agent's calls.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use jiff::Timestamp;
use procura_rules::agent::AgentName;
use procura_rules::record::{Actors, Entry, Event};
use procura_rules::{Caller, Channel, ClientId, Code, CustomerId, FamilyId, Refusal};

use crate::{Gateway, config};

/// Refusals of strangers that get a record of their own, each minute. The rest are counted.
const RECORDED_A_MINUTE: u32 = 60;
const PROOFS_A_MINUTE: u32 = 600;
/// For each customer.
const EXPORTS_A_MINUTE: u32 = 10;

pub(crate) struct Rates {
    records: Rate<()>,
    calls: Rate<()>,
    registrations: Rate<()>,
    sign_ins: Rate<()>,
    feedback: Rate<()>,
    mediated: Rate<ClientId>,
    refreshes: Rate<FamilyId>,
    proofs: Rate<()>,
    exports: Rate<CustomerId>,
    /// By the count that the register allows, since that can change at any time.
    agents: Mutex<BTreeMap<NonZeroU32, Rate<AgentName>>>,
    /// How many calls have had no record of their own, and since when.
    tally: Mutex<Option<(u64, Timestamp)>>,
}

struct Rate<K: Clone + Eq + Hash>(Option<DefaultKeyedRateLimiter<K>>);

impl<K: Clone + Eq + Hash> Rate<K> {
    fn a_minute(count: u32) -> Self {
        Self(NonZeroU32::new(count).map(|count| RateLimiter::keyed(Quota::per_minute(count))))
    }

    fn allow(&self, key: &K, what: &str) -> Result<(), Refusal> {
        match self.0.as_ref().map(|limiter| limiter.check_key(key)) {
            Some(Err(_)) => Err(Refusal::new(
                Code::RateLimited,
                format!("There are too many {what}. Wait a few seconds."),
            )),
            _ => Ok(()),
        }
    }

    fn forget_idle(&self) {
        self.0.iter().for_each(DefaultKeyedRateLimiter::retain_recent);
    }
}

impl Rates {
    pub(crate) fn new(rates: &config::Rates) -> Self {
        Self {
            records: Rate::a_minute(RECORDED_A_MINUTE),
            calls: Rate::a_minute(rates.signed_out_calls),
            registrations: Rate::a_minute(rates.registrations),
            sign_ins: Rate::a_minute(rates.pending_sign_ins),
            feedback: Rate::a_minute(rates.feedback),
            mediated: Rate::a_minute(rates.mediated_sign_ins),
            refreshes: Rate::a_minute(rates.refreshes),
            proofs: Rate::a_minute(PROOFS_A_MINUTE),
            exports: Rate::a_minute(EXPORTS_A_MINUTE),
            agents: Mutex::default(),
            tally: Mutex::new(None),
        }
    }

    /// Whether a stranger's refusal gets a record of its own. If not, it has been counted.
    pub(crate) fn may_record(&self, now: Timestamp) -> bool {
        self.records.allow(&(), "records").inspect_err(|_| self.count(1, now)).is_ok()
    }

    /// A call that reaches the bank must have its own record, so past the rate it is refused instead.
    pub(crate) fn allow_call(&self, now: Timestamp) -> Result<(), Refusal> {
        self.calls.allow(&(), "signed-out calls").inspect_err(|_| self.count(1, now))
    }

    pub(crate) fn allow_registration(&self) -> Result<(), Refusal> {
        self.registrations.allow(&(), "registrations")
    }

    pub(crate) fn allow_sign_in(&self) -> Result<(), Refusal> {
        self.sign_ins.allow(&(), "sign-ins")
    }

    pub(crate) fn allow_feedback(&self) -> Result<(), Refusal> {
        self.feedback.allow(&(), "reports")
    }

    pub(crate) fn allow_mediated(&self, client: &ClientId) -> Result<(), Refusal> {
        self.mediated.allow(client, "mediated sign-ins by this agent").and_then(|()| self.allow_sign_in())
    }

    pub(crate) fn allow_refresh(&self, family: &FamilyId) -> Result<(), Refusal> {
        self.refreshes.allow(family, "refreshes of this sign-in")
    }

    pub(crate) fn allow_proof(&self) -> Result<(), Refusal> {
        self.proofs.allow(&(), "requests for proofs")
    }

    pub(crate) fn allow_export(&self, customer: &CustomerId) -> Result<(), Refusal> {
        self.exports.allow(customer, "downloads")
    }

    pub(crate) fn forget_idle(&self) {
        self.exports.forget_idle();
        self.agents.lock().unwrap_or_else(PoisonError::into_inner).values().for_each(Rate::forget_idle);
        self.mediated.forget_idle();
        self.refreshes.forget_idle();
    }

    fn count(&self, calls: u64, at: Timestamp) {
        let mut tally = self.tally.lock().unwrap_or_else(PoisonError::into_inner);
        *tally =
            Some(tally.map_or((calls, at), |(count, since)| (count.saturating_add(calls), since.min(at))));
    }
}

impl Gateway {
    /// A call past its agent's rate is refused, and recorded, like any other. A dead token uses none of that rate.
    pub(crate) fn hold_to_rate(&self, caller: &mut Caller, channel: Channel) {
        let (rules, now) = (self.rules(), self.clock.now());
        let Some(agent) = caller.access().map(|access| &access.grant.agent) else { return };
        let Some(count) =
            rules.calls_a_minute(agent, now).filter(|_| caller.check(&rules, channel, now).is_ok())
        else {
            return;
        };
        let mut rates = self.rates.agents.lock().unwrap_or_else(PoisonError::into_inner);
        let rate = rates.entry(count).or_insert_with(|| Rate::a_minute(count.get()));
        caller.fault = rate
            .allow(&agent.listed_as(), &format!("calls by this agent, which may make {count} a minute"))
            .err();
    }

    pub(crate) async fn record_tally(&self) {
        let tally = self.rates.tally.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some((calls, since)) = tally else { return };
        let entry = Entry::new(Actors::Unverified, Event::Tally { calls, since }, self.clock.now());
        if self.store.record(&entry).await.is_err() {
            self.rates.count(calls, since);
        }
    }
}
