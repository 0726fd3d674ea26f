//! How fast each kind of caller may ask on one node, and how much of theirs may be under way.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;
use procura_formats::Digest;
use procura_rules::agent::{AgentName, Tier};
use procura_rules::token::AccessTokenWithGrant;
use procura_rules::{ClientId, CustomerId, FamilyId, GrantId, Refusal, Rules};

use super::address::ClientAddress;
use super::concurrency::{ConcurrencyLimit, InFlightGuard};
use super::rate_limit::{AnonymousRateLimit, RateLimit, SHARES};
use super::tally::RefusalTallies;
use crate::config::{NetworkConfig, RatesConfig};

/// Each upload is held in memory, so few may be under way on a node.
const UPLOADS_AT_ONCE: u32 = 16;
const LOG_PROOFS_A_MINUTE: u32 = 600;
const EXPORTS_A_MINUTE: u32 = 10;
const EXPORTS_AT_ONCE: u32 = 4;

/// A kind of request that has no known caller. Each kind has its own limit for every address, so that a flood of one
/// leaves the other open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TrafficClass {
    /// Requests to the endpoints for agents.
    Agents,
    /// Requests for the customer's pages.
    Pages,
}

/// All of a node's limits on rates and on concurrent requests. They are kept in memory, so each node counts for itself.
pub struct RateLimits {
    pub(crate) tallies: Arc<RefusalTallies>,
    addresses: RateLimit<(TrafficClass, ClientAddress)>,
    sessions: RateLimit<Digest>,
    /// The key says also whether the token is still good, so that a revoked token uses none of the grant's rate.
    grants: RateLimit<(GrantId, bool)>,
    customers: RateLimit<CustomerId>,
    /// One limiter for each rate in use, since staff can change an agent's rate at any time.
    agents: Arc<Mutex<BTreeMap<u32, RateLimit<AgentName>>>>,
    agent_default: u32,
    /// Half of a node's connections, so that a slow bank leaves the rest to customers.
    in_flight_all_grants: ConcurrencyLimit<()>,
    in_flight_by_session: ConcurrencyLimit<Digest>,
    uploads_in_flight: ConcurrencyLimit<()>,
    uploads_by_customer: ConcurrencyLimit<CustomerId>,
    in_flight_by_address: ConcurrencyLimit<(TrafficClass, ClientAddress)>,
    in_flight_by_grant: ConcurrencyLimit<GrantId>,
    in_flight_by_customer: ConcurrencyLimit<CustomerId>,
    in_flight_by_agent: ConcurrencyLimit<AgentName>,
    calls: AnonymousRateLimit,
    registrations: AnonymousRateLimit,
    sign_ins: AnonymousRateLimit,
    feedback: AnonymousRateLimit,
    applications: AnonymousRateLimit,
    conversations: AnonymousRateLimit,
    log_proofs: AnonymousRateLimit,
    mediated: RateLimit<ClientId>,
    refreshes: RateLimit<FamilyId>,
    exports: RateLimit<CustomerId>,
    exports_in_flight: ConcurrencyLimit<()>,
}

impl RateLimits {
    pub(crate) fn new(rates: &RatesConfig, network: &NetworkConfig, tallies: Arc<RefusalTallies>) -> Self {
        let half = u32::try_from(network.connections.get().div_ceil(2)).unwrap_or(u32::MAX);
        Self {
            tallies,
            in_flight_all_grants: ConcurrencyLimit::new(half, "of all agents on this node"),
            in_flight_by_session: ConcurrencyLimit::new(rates.grant_at_once, "from one browser"),
            uploads_in_flight: ConcurrencyLimit::new(UPLOADS_AT_ONCE, "with an upload on this node"),
            uploads_by_customer: ConcurrencyLimit::new(
                UPLOADS_AT_ONCE / 4,
                "with an upload for one customer",
            ),
            addresses: RateLimit::a_minute(rates.address, "requests from one address"),
            sessions: RateLimit::a_minute(rates.grant, "requests from one browser"),
            grants: RateLimit::a_minute(rates.grant, "requests of one agent for one customer"),
            customers: RateLimit::a_minute(rates.grant.saturating_mul(SHARES), "requests for one customer"),
            agents: Arc::default(),
            agent_default: rates.agent,
            in_flight_by_address: ConcurrencyLimit::new(rates.address_at_once, "from one address"),
            in_flight_by_grant: ConcurrencyLimit::new(rates.grant_at_once, "of one agent for one customer"),
            in_flight_by_customer: ConcurrencyLimit::new(
                rates.grant_at_once.saturating_mul(SHARES),
                "for one customer",
            ),
            in_flight_by_agent: ConcurrencyLimit::new(rates.agent_at_once, "of one agent"),
            calls: AnonymousRateLimit::a_minute(rates.signed_out_calls, "signed-out calls"),
            registrations: AnonymousRateLimit::a_minute(rates.registrations, "registrations"),
            sign_ins: AnonymousRateLimit::a_minute(rates.pending_sign_ins, "sign-ins"),
            feedback: AnonymousRateLimit::a_minute(rates.feedback, "reports"),
            applications: AnonymousRateLimit::a_minute(rates.applications, "new applications"),
            conversations: AnonymousRateLimit::a_minute(rates.conversations, "new signed-out conversations"),
            log_proofs: AnonymousRateLimit::a_minute(LOG_PROOFS_A_MINUTE, "requests for proofs"),
            mediated: RateLimit::a_minute(rates.mediated_sign_ins, "mediated sign-ins by one agent"),
            refreshes: RateLimit::a_minute(rates.refreshes, "refreshes of one sign-in"),
            exports: RateLimit::a_minute(EXPORTS_A_MINUTE, "downloads for one customer"),
            exports_in_flight: ConcurrencyLimit::new(EXPORTS_AT_ONCE, "for a download on this node"),
        }
    }

    /// These limits with the counts of `previous`, so that a reload is no way round a limit.
    pub(crate) fn continuing(self, previous: &Self) -> Self {
        Self {
            tallies: Arc::clone(&previous.tallies),
            agents: Arc::clone(&previous.agents),
            agent_default: self.agent_default,
            addresses: self.addresses.continuing(&previous.addresses),
            sessions: self.sessions.continuing(&previous.sessions),
            grants: self.grants.continuing(&previous.grants),
            customers: self.customers.continuing(&previous.customers),
            in_flight_all_grants: self.in_flight_all_grants.continuing(&previous.in_flight_all_grants),
            in_flight_by_session: self.in_flight_by_session.continuing(&previous.in_flight_by_session),
            uploads_in_flight: self.uploads_in_flight.continuing(&previous.uploads_in_flight),
            uploads_by_customer: self.uploads_by_customer.continuing(&previous.uploads_by_customer),
            in_flight_by_address: self.in_flight_by_address.continuing(&previous.in_flight_by_address),
            in_flight_by_grant: self.in_flight_by_grant.continuing(&previous.in_flight_by_grant),
            in_flight_by_customer: self.in_flight_by_customer.continuing(&previous.in_flight_by_customer),
            in_flight_by_agent: self.in_flight_by_agent.continuing(&previous.in_flight_by_agent),
            calls: self.calls.continuing(&previous.calls),
            registrations: self.registrations.continuing(&previous.registrations),
            sign_ins: self.sign_ins.continuing(&previous.sign_ins),
            feedback: self.feedback.continuing(&previous.feedback),
            applications: self.applications.continuing(&previous.applications),
            conversations: self.conversations.continuing(&previous.conversations),
            log_proofs: self.log_proofs.continuing(&previous.log_proofs),
            mediated: self.mediated.continuing(&previous.mediated),
            refreshes: self.refreshes.continuing(&previous.refreshes),
            exports: self.exports.continuing(&previous.exports),
            exports_in_flight: self.exports_in_flight.continuing(&previous.exports_in_flight),
        }
    }

    /// Counts a request that has no known token or session against its address.
    pub fn allow_by_address(
        &self,
        class: TrafficClass,
        address: ClientAddress,
    ) -> Result<InFlightGuard<'_>, Refusal> {
        self.addresses.allow(&(class, address))?;
        self.in_flight_by_address.enter(&(class, address)).map(InFlightGuard::of)
    }

    /// Counts a request against the signed-in browser whose cookie has this hash.
    pub fn allow_in_session(&self, session: &Digest) -> Result<InFlightGuard<'_>, Refusal> {
        self.sessions.allow(session)?;
        self.in_flight_by_session.enter(session).map(InFlightGuard::of)
    }

    /// Counts a call with a large body against its customer, and against the node.
    pub fn allow_upload(&self, customer: &CustomerId) -> Result<InFlightGuard<'_>, Refusal> {
        Ok(InFlightGuard::of((self.uploads_by_customer.enter(customer)?, self.uploads_in_flight.enter(&())?)))
    }

    /// Counts a proof that came with no token, and names its grant by a nonce. Anybody may hold a nonce, so it shares
    /// the limit of the grant's dead tokens.
    pub(crate) fn allow_by_nonce(&self, grant: &GrantId) -> Result<(), Refusal> {
        self.grants.allow(&(grant.clone(), false))
    }

    /// Counts a request against its grant, its customer and its agent. The narrowest limit comes first, so that what it
    /// refuses uses nothing of the wider ones.
    pub(crate) fn allow_on_grant(
        &self,
        rules: &Rules,
        access: &AccessTokenWithGrant,
        now: Timestamp,
    ) -> Result<InFlightGuard<'_>, Refusal> {
        let grant = &access.grant;
        let is_good = access.check(access.token.resource, now).is_ok();
        self.grants.allow(&(grant.id.clone(), is_good))?;
        if !is_good {
            return Ok(InFlightGuard::default());
        }
        let agent = grant.agent.registry_name();
        let own = self.in_flight_by_grant.enter(&grant.id)?;
        self.customers.allow(&grant.customer)?;
        let count = rules.calls_a_minute(&grant.agent, now).map_or(self.agent_default, NonZeroU32::get);
        let mut agents = self.agents.lock().unwrap_or_else(PoisonError::into_inner);
        agents
            .entry(count)
            .or_insert_with(|| RateLimit::a_minute(count, "requests of one agent"))
            .allow(&agent)?;
        drop(agents);
        Ok(InFlightGuard::of((
            own,
            self.in_flight_by_customer.enter(&grant.customer)?,
            self.in_flight_by_agent.enter(&agent)?,
            self.in_flight_all_grants.enter(&())?,
        )))
    }

    /// Counts a call with no access token. Each such call is recorded, so past this rate it is refused and only
    /// tallied.
    pub fn allow_signed_out(&self, address: ClientAddress) -> Result<(), Refusal> {
        self.calls.allow(address).inspect_err(|_| self.tallies.count_anonymous())
    }

    pub(crate) fn allow_registration(&self, address: ClientAddress) -> Result<(), Refusal> {
        self.registrations.allow(address)
    }

    /// Counts a sign-in that is about to be stored. A verified agent is exempt from the limit that all addresses share,
    /// so that anonymous callers cannot shut it out.
    pub(crate) fn allow_sign_in(&self, tier: Tier, address: ClientAddress) -> Result<(), Refusal> {
        if tier == Tier::Verified { self.sign_ins.each.allow(&address) } else { self.sign_ins.allow(address) }
    }

    pub(crate) fn allow_feedback(&self, address: ClientAddress) -> Result<(), Refusal> {
        self.feedback.allow(address)
    }

    pub(crate) fn allow_application(&self, address: ClientAddress) -> Result<(), Refusal> {
        self.applications.allow(address)
    }

    pub(crate) fn allow_conversation(&self, address: ClientAddress) -> Result<(), Refusal> {
        self.conversations.allow(address)
    }

    pub(crate) fn allow_mediated(&self, client: &ClientId) -> Result<(), Refusal> {
        self.mediated.allow(client)
    }

    pub(crate) fn allow_refresh(&self, family: &FamilyId) -> Result<(), Refusal> {
        self.refreshes.allow(family)
    }

    /// Counts a request for one of the log's consistency proofs.
    pub fn allow_log_proof(&self, address: ClientAddress) -> Result<(), Refusal> {
        self.log_proofs.allow(address)
    }

    /// Counts a customer's download of their own evidence.
    pub fn allow_export(&self, customer: &CustomerId) -> Result<InFlightGuard<'_>, Refusal> {
        self.exports.allow(customer)?;
        self.allow_package()
    }

    /// Counts a package that is being made, for a customer or for staff. Each is held in memory.
    pub fn allow_package(&self) -> Result<InFlightGuard<'_>, Refusal> {
        self.exports_in_flight.enter(&()).map(InFlightGuard::of)
    }

    /// Frees the memory for callers whose allowance has filled up again.
    pub(crate) fn forget_idle(&self) {
        self.addresses.forget_idle();
        self.sessions.forget_idle();
        self.grants.forget_idle();
        self.customers.forget_idle();
        self.agents.lock().unwrap_or_else(PoisonError::into_inner).values().for_each(RateLimit::forget_idle);
        for shared in [
            &self.calls,
            &self.registrations,
            &self.sign_ins,
            &self.feedback,
            &self.applications,
            &self.conversations,
            &self.log_proofs,
        ] {
            shared.each.forget_idle();
        }
        self.mediated.forget_idle();
        self.refreshes.forget_idle();
        self.exports.forget_idle();
    }
}
