//! The bank's settings as one value, and what they allow an agent or a grant at a given moment.

mod agents;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use procura_formats::jose::KeySet;
use procura_formats::seal::SealKey;
use procura_formats::webauthn::RelyingParty;
use serde_json::Value;

use crate::agent::{Agent, AgentPolicy, AgentRegistry};
use crate::catalog::{Catalog, CredentialIssuer, ProofRequirement, RequestStamp};
use crate::grant::Grant;
use crate::limits::{Demand, Limits, LimitsPolicy, SpendingTotals};
use crate::security_profile::SecurityProfile;
use crate::token::TokenFamily;
use crate::{Code, Name, Refusal, Scope, Scopes};

/// What the configuration says of conversations.
#[derive(Clone, Debug)]
pub struct ConversationPolicy {
    /// What the bank can help with, for agents to read (PAP 8.1).
    pub description: String,
    /// Whether the bank's assistant answers first. Without one, every conversation waits for a person.
    pub has_assistant: bool,
    /// Whether each change is posted to a webhook.
    pub has_webhook: bool,
    /// How many conversations callers who are signed out may start in 24 hours, all together.
    pub signed_out_a_day: u32,
}

/// A snapshot of all the bank's settings that a decision on a call depends on.
#[derive(Clone, Debug)]
pub struct Rules {
    /// The actions and scopes that the bank offers.
    pub catalog: Arc<Catalog>,
    /// The scopes that the configuration offers to each tier of agents.
    pub agents: AgentPolicy,
    /// What staff have set about agents, which overrides `agents`.
    pub registry: AgentRegistry,
    /// The keys of each issuer that is trusted to say which company runs a domain's agents, by its `iss`.
    pub operator_issuers: BTreeMap<String, KeySet>,
    /// The bank's spending limits.
    pub limits: LimitsPolicy,
    /// How the bank holds conversations with agents, if it does.
    pub conversations: Option<ConversationPolicy>,
    /// The gateway's public origin, with no trailing slash.
    pub origin: String,
    /// How customers reach the bank.
    pub bank_contact: Option<String>,
    /// Whether the bank requires DPoP, whatever its profile. Decisions ask [`Self::takes_bearer_tokens`].
    pub requires_dpop: bool,
    /// The security profile that OAuth is held to.
    pub profile: SecurityProfile,
    /// The WebAuthn relying party that customers' passkeys belong to.
    pub relying_party: RelyingParty,
    /// The bank's time zone, in which `{today}` is reckoned.
    pub time_zone: TimeZone,
    /// The longest that a request to the bank's API may take.
    pub bank_timeout: SignedDuration,
    /// The issuers whose credentials count as identity proofs, by their names in the configuration.
    pub issuers: BTreeMap<Name, CredentialIssuer>,
    /// The key that encrypts and authenticates what an agent must not forge or a record must not show, such
    /// as paging cursors and identity credentials.
    pub seal: SealKey,
}

impl Rules {
    /// Whether an access token that is bound to no key is issued and accepted.
    pub fn takes_bearer_tokens(&self) -> bool {
        !self.requires_dpop && !self.profile.requires_dpop()
    }

    pub(crate) fn stamp(&self, now: Timestamp) -> RequestStamp {
        RequestStamp::new(now, self.time_zone.clone())
    }

    /// A time as a customer reads it, on the bank's clocks.
    pub fn moment(&self, time: Timestamp) -> String {
        crate::text::local_moment(time, &self.time_zone)
    }

    /// A time in RFC 3339 with the bank's offset, for a reader who may be a person or a program.
    pub fn local_rfc3339(&self, time: Timestamp) -> String {
        time.to_zoned_datetime(self.time_zone.clone()).strftime("%FT%T%:z").to_string()
    }

    /// The date at the bank at `time`.
    pub fn day_of(&self, time: Timestamp) -> Date {
        self.time_zone.to_datetime(time).date()
    }

    /// When `day` begins at the bank. A day at either end of the calendar gives the first or last time that there is.
    pub fn start_of(&self, day: Date) -> Timestamp {
        let end = if day.year() < 0 { Timestamp::MIN } else { Timestamp::MAX };
        self.time_zone.to_timestamp(day.into()).unwrap_or(end)
    }

    pub(crate) fn check_limits(
        &self,
        grant: &Grant,
        totals: SpendingTotals,
        demand: Demand,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let cap = self.agent_limits(&grant.agent, now);
        self.limits.check(grant.limits, cap, totals, demand)?;
        match grant.limits.filter(|_| !self.registry.forgotten.is_empty()) {
            Some(granted) => {
                self.limits.check_despite(&self.registry.forgotten, granted.within(cap), totals, demand, now)
            }
            None => Ok(()),
        }
    }

    /// The highest limits that a customer can give this agent.
    pub(crate) fn limit_ceiling(&self, agent: &Agent, now: Timestamp) -> Limits {
        self.limits.customer.within(self.agent_limits(agent, now))
    }

    /// The scopes that a customer could give this sign-in: those that the bank offers its agent, at its resource.
    pub(crate) fn scopes_open_to(&self, grant: &Grant, family: &TokenFamily, now: Timestamp) -> Scopes {
        self.offered_scopes(&grant.agent, now).intersection(&family.resource.scopes(&self.catalog))
    }

    /// The limits that the customer granted, within the bank's own. `None` if they granted none.
    pub(crate) fn own_limits(&self, grant: &Grant, now: Timestamp) -> Option<Limits> {
        grant.limits.map(|granted| granted.within(Some(self.limit_ceiling(&grant.agent, now))))
    }

    /// What is left of an agent's own limits. What is left under the bank's limit for all of a customer's agents would
    /// tell this one what the others have spent, so that is not counted.
    pub(crate) fn left_of(&self, own: Limits, totals: SpendingTotals, now: Timestamp) -> Limits {
        own.left_after(own.assumed_spent(&self.registry.forgotten, totals.agent, now))
    }

    /// Checks that the bank offers `scope` to the agent. The agent's tier is read on every call, so that a change to it
    /// also applies to existing grants.
    pub(crate) fn check_offered(&self, grant: &Grant, scope: &Scope, now: Timestamp) -> Result<(), Refusal> {
        if self.grantable_scopes(&grant.agent, now).has(scope, &self.catalog) {
            return Ok(());
        }
        let tier = self.trust(&grant.agent, now).tier;
        let text = format!(
            "The bank does not offer {scope} to this agent, whose tier is {tier}, and signing in again will not change that. \
             The customer can do this at the bank themselves."
        );
        Err(Refusal::new(Code::AgentNotAllowed, text))
    }

    /// Whether a system of the bank's answers conversations before a person does.
    pub fn has_assistant(&self) -> bool {
        self.conversations.as_ref().is_some_and(|policy| policy.has_assistant)
    }

    /// Those of `held` that the grant still has, and that the bank offers to its agent.
    pub(crate) fn usable_scopes(&self, grant: &Grant, held: &Scopes, now: Timestamp) -> Scopes {
        let offered = self.grantable_scopes(&grant.agent, now);
        held.iter()
            .filter(|scope| grant.scopes.contains(scope) && offered.has(scope, &self.catalog))
            .cloned()
            .collect()
    }

    /// Checks that the bank offers `scope` to the agent and that the token `held` it.
    pub(crate) fn check_scope(
        &self,
        grant: &Grant,
        held: &Scopes,
        scope: &Scope,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        self.check_offered(grant, scope, now)?;
        if held.contains(scope) {
            return Ok(());
        }
        let text = if grant.scopes.contains(scope) {
            format!(
                "This token was issued without {scope}, which the customer has granted. Refresh it, and name no scope."
            )
        } else {
            format!(
                "The customer has not granted {scope}. If they want this, call request_access with that scope, and give \
                 them its link."
            )
        };
        let wanted = held.iter().chain([scope]).cloned().collect();
        Err(Refusal::new(Code::InsufficientScope, text).with_wanted_scopes(wanted))
    }

    /// The OpenID4VP query that asks a wallet for a credential that meets `requirement`.
    pub fn proof_query(&self, requirement: &ProofRequirement, nonce: &str) -> Value {
        requirement.query(&self.catalog, &self.issuers, nonce)
    }
}
