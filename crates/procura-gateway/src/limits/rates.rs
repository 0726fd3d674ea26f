//! How fast each kind of caller may ask on one node, and how much of theirs may be under way.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};

use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use jiff::Timestamp;
use procura_formats::Digest;
use procura_rules::agent::AgentName;
use procura_rules::token::Access;
use procura_rules::{ClientId, Code, CustomerId, FamilyId, GrantId, Refusal, Rules};

use super::Address;
use crate::config;

/// How many addresses, or grants of one customer, can each have their full rate at once.
const SHARES: u32 = 5;
const PROOFS_A_MINUTE: u32 = 600;
const EXPORTS_A_MINUTE: u32 = 10;

/// Each has a rate of its own for every address, so that a flood of one kind leaves the others open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    Agents,
    Pages,
    Probes,
}

pub(crate) struct Rates {
    addresses: Rate<(Lane, Address)>,
    visits: Rate<Digest>,
    /// With whether the token is still good, so that one which has been revoked uses none of the grant's rate.
    grants: Rate<(GrantId, bool)>,
    customers: Rate<CustomerId>,
    /// By the count, since the register can change an agent's at any time.
    agents: Mutex<BTreeMap<u32, Rate<AgentName>>>,
    agent_default: u32,
    of_addresses: AtOnce<(Lane, Address)>,
    of_grants: AtOnce<GrantId>,
    of_customers: AtOnce<CustomerId>,
    of_agents: AtOnce<AgentName>,
    calls: Shared,
    registrations: Shared,
    sign_ins: Shared,
    feedback: Shared,
    proofs: Shared,
    mediated: Rate<ClientId>,
    refreshes: Rate<FamilyId>,
    exports: Rate<CustomerId>,
}

/// Held while a request is under way.
#[derive(Default)]
pub(super) struct Places<'a> {
    _of_address: Option<Place<'a, (Lane, Address)>>,
    _of_grant: Option<(Place<'a, GrantId>, Place<'a, CustomerId>, Place<'a, AgentName>)>,
}

impl Rates {
    pub(crate) fn new(rates: &config::Rates) -> Self {
        Self {
            addresses: Rate::a_minute(rates.address, "requests from one address"),
            visits: Rate::a_minute(rates.grant, "requests from one browser"),
            grants: Rate::a_minute(rates.grant, "requests of one agent for one customer"),
            customers: Rate::a_minute(rates.grant.saturating_mul(SHARES), "requests for one customer"),
            agents: Mutex::default(),
            agent_default: rates.agent,
            of_addresses: AtOnce::new(rates.address_at_once, "from one address"),
            of_grants: AtOnce::new(rates.grant_at_once, "of one agent for one customer"),
            of_customers: AtOnce::new(rates.grant_at_once.saturating_mul(SHARES), "for one customer"),
            of_agents: AtOnce::new(rates.agent_at_once, "of one agent"),
            calls: Shared::a_minute(rates.signed_out_calls, "signed-out calls"),
            registrations: Shared::a_minute(rates.registrations, "registrations"),
            sign_ins: Shared::a_minute(rates.pending_sign_ins, "sign-ins"),
            feedback: Shared::a_minute(rates.feedback, "reports"),
            proofs: Shared::a_minute(PROOFS_A_MINUTE, "requests for proofs"),
            mediated: Rate::a_minute(rates.mediated_sign_ins, "mediated sign-ins by one agent"),
            refreshes: Rate::a_minute(rates.refreshes, "refreshes of one sign-in"),
            exports: Rate::a_minute(EXPORTS_A_MINUTE, "downloads for one customer"),
        }
    }

    pub(super) fn allow_stranger(&self, lane: Lane, address: Address) -> Result<Places<'_>, Refusal> {
        self.addresses.allow(&(lane, address))?;
        Ok(Places { _of_address: Some(self.of_addresses.enter(&(lane, address))?), _of_grant: None })
    }

    pub(super) fn allow_in_visit(&self, visit: &Digest) -> Result<(), Refusal> {
        self.visits.allow(visit)
    }

    /// The narrowest limit comes first, so that what it refuses uses nothing of the wider ones.
    pub(super) fn allow_on_grant(
        &self,
        rules: &Rules,
        access: &Access,
        now: Timestamp,
    ) -> Result<Places<'_>, Refusal> {
        let (grant, is_good) = (&access.grant, access.check(access.token.resource, now).is_ok());
        self.grants.allow(&(grant.id.clone(), is_good))?;
        if !is_good {
            return Ok(Places::default());
        }
        let (agent, own) = (grant.agent.listed_as(), self.of_grants.enter(&grant.id)?);
        self.customers.allow(&grant.customer)?;
        let count = rules.calls_a_minute(&grant.agent, now).map_or(self.agent_default, NonZeroU32::get);
        let mut agents = self.agents.lock().unwrap_or_else(PoisonError::into_inner);
        agents
            .entry(count)
            .or_insert_with(|| Rate::a_minute(count, "requests of one agent"))
            .allow(&agent)?;
        drop(agents);
        Ok(Places {
            _of_address: None,
            _of_grant: Some((own, self.of_customers.enter(&grant.customer)?, self.of_agents.enter(&agent)?)),
        })
    }

    pub(super) fn allow_signed_out(&self, address: Address) -> Result<(), Refusal> {
        self.calls.allow(address)
    }

    pub(crate) fn allow_registration(&self, address: Address) -> Result<(), Refusal> {
        self.registrations.allow(address)
    }

    pub(crate) fn allow_sign_in(&self, address: Address) -> Result<(), Refusal> {
        self.sign_ins.allow(address)
    }

    pub(crate) fn allow_feedback(&self, address: Address) -> Result<(), Refusal> {
        self.feedback.allow(address)
    }

    pub(crate) fn allow_mediated(&self, client: &ClientId, address: Address) -> Result<(), Refusal> {
        self.mediated.allow(client).and_then(|()| self.allow_sign_in(address))
    }

    pub(crate) fn allow_refresh(&self, family: &FamilyId) -> Result<(), Refusal> {
        self.refreshes.allow(family)
    }

    pub(crate) fn allow_proof(&self, address: Address) -> Result<(), Refusal> {
        self.proofs.allow(address)
    }

    pub(crate) fn allow_export(&self, customer: &CustomerId) -> Result<(), Refusal> {
        self.exports.allow(customer)
    }

    /// A caller is remembered only until their rate has filled up again.
    pub(crate) fn forget_idle(&self) {
        let Self {
            addresses,
            visits,
            grants,
            customers,
            agents,
            calls,
            registrations,
            sign_ins,
            feedback,
            proofs,
            mediated,
            refreshes,
            exports,
            agent_default: _,
            of_addresses: _,
            of_grants: _,
            of_customers: _,
            of_agents: _,
        } = self;
        addresses.forget_idle();
        visits.forget_idle();
        grants.forget_idle();
        customers.forget_idle();
        agents.lock().unwrap_or_else(PoisonError::into_inner).values().for_each(Rate::forget_idle);
        [calls, registrations, sign_ins, feedback, proofs]
            .into_iter()
            .for_each(|shared| shared.each.forget_idle());
        mediated.forget_idle();
        refreshes.forget_idle();
        exports.forget_idle();
    }
}

/// A minute's worth may come at once. Zero sets no limit.
pub(super) struct Rate<K: Clone + Eq + Hash> {
    limiter: Option<DefaultKeyedRateLimiter<K>>,
    limit: String,
}

impl<K: Clone + Eq + Hash> Rate<K> {
    pub(super) fn a_minute(count: u32, what: &str) -> Self {
        Self {
            limiter: NonZeroU32::new(count).map(|count| RateLimiter::keyed(Quota::per_minute(count))),
            limit: format!("This is over the limit of {count} {what} in a minute."),
        }
    }

    pub(super) fn allow(&self, key: &K) -> Result<(), Refusal> {
        let Some(limiter) = &self.limiter else { return Ok(()) };
        limiter.check_key(key).map_err(|refused| {
            let wait = refused.wait_time_from(limiter.clock().now()).as_millis().div_ceil(1000).max(1);
            Refusal::new(Code::RateLimited, format!("{} Wait {wait} s, and then go slower.", self.limit))
                .retry_after(wait.try_into().unwrap_or(u32::MAX))
        })
    }

    pub(super) fn forget_idle(&self) {
        if let Some(limiter) = &self.limiter {
            limiter.retain_recent();
            limiter.shrink_to_fit();
        }
    }
}

/// For what a stranger can make a node store. One address cannot use it up, and many cannot fill the store.
struct Shared {
    each: Rate<Address>,
    all: Rate<()>,
}

impl Shared {
    fn a_minute(count: u32, what: &str) -> Self {
        Self {
            each: Rate::a_minute(count, &format!("{what} from one address")),
            all: Rate::a_minute(count.saturating_mul(SHARES), &format!("{what} from everybody")),
        }
    }

    fn allow(&self, address: Address) -> Result<(), Refusal> {
        self.each.allow(&address).and_then(|()| self.all.allow(&()))
    }
}

/// A rate alone lets calls pile up behind a slow bank. Zero sets no limit.
struct AtOnce<K> {
    most: u32,
    whose: &'static str,
    counts: Mutex<HashMap<K, u32>>,
}

struct Place<'a, K: Eq + Hash>(Option<(&'a AtOnce<K>, K)>);

impl<K: Clone + Eq + Hash> AtOnce<K> {
    fn new(most: u32, whose: &'static str) -> Self {
        Self { most, whose, counts: Mutex::default() }
    }

    fn enter(&self, key: &K) -> Result<Place<'_, K>, Refusal> {
        let Self { most, whose, counts } = self;
        if *most == 0 {
            return Ok(Place(None));
        }
        let mut counts = counts.lock().unwrap_or_else(PoisonError::into_inner);
        let count = counts.entry(key.clone()).or_default();
        if count == most {
            let text =
                format!("This is over the limit of {most} requests {whose} at once. Wait for their answers.");
            return Err(Refusal::new(Code::RateLimited, text).retry_after(1));
        }
        *count += 1;
        Ok(Place(Some((self, key.clone()))))
    }
}

impl<K: Eq + Hash> Drop for Place<'_, K> {
    fn drop(&mut self) {
        let Some((at_once, key)) = &self.0 else { return };
        let mut counts = at_once.counts.lock().unwrap_or_else(PoisonError::into_inner);
        match counts.get_mut(key) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(key)),
        }
    }
}
