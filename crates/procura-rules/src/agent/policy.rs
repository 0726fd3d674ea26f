//! What an agent may have: by its tier in the configuration, and by the register over that.

use std::fmt;
use std::num::NonZeroU32;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Agent, AgentName, AgentTerms, AgentTrust, Domain, Operator, Tier, VerifiedBy};
use crate::limits::Limits;
use crate::money::Money;
use crate::source::{Located, MistakeCollector, choose};
use crate::{Catalog, ClientId, Code, Effect, Refusal, Rules, Scope, Scopes};

/// The `[agents]` table of the configuration.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentPolicy {
    anonymous: Located<GrantableScopes>,
    domain: Located<GrantableScopes>,
    verified: Located<GrantableScopes>,
    /// Whether every call needs a Web Bot Auth signature.
    require_signatures: bool,
}

/// The scopes that a customer can grant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub enum GrantableScopes {
    Nothing,
    ReadOnly,
    Everything,
    Scopes(Scopes),
}

impl TryFrom<Value> for GrantableScopes {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let listed = match value.as_str().map(str::trim) {
            Some("nothing") => return Ok(Self::Nothing),
            Some("read-only") => return Ok(Self::ReadOnly),
            Some("everything") => return Ok(Self::Everything),
            Some(words) => {
                words.split([' ', ',']).filter(|word| !word.is_empty()).map(Scope::parse).collect()
            }
            None => Scopes::deserialize(value).ok(),
        };
        listed.map(Self::Scopes).ok_or(
            "this is not an offer. Write \"nothing\", \"read-only\", \"everything\" or a list of scopes",
        )
    }
}

impl From<GrantableScopes> for String {
    fn from(offer: GrantableScopes) -> Self {
        offer.to_string()
    }
}

impl fmt::Display for GrantableScopes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nothing => f.write_str("nothing"),
            Self::ReadOnly => f.write_str("read-only"),
            Self::Everything => f.write_str("everything"),
            Self::Scopes(scopes) => scopes.fmt(f),
        }
    }
}

impl GrantableScopes {
    pub fn has(&self, scope: &Scope, catalog: &Catalog) -> bool {
        catalog.scope(scope).is_some_and(|info| match self {
            Self::Nothing => false,
            Self::ReadOnly => info.changes == Effect::None,
            Self::Everything => true,
            Self::Scopes(listed) => listed.contains(scope),
        })
    }

    /// The problem and its fix, for each scope that the catalog lacks.
    pub fn mistakes(&self, catalog: &Catalog) -> Vec<(String, String)> {
        let Self::Scopes(listed) = self else { return Vec::new() };
        let known = || {
            catalog.scopes().map(|(scope, _)| scope.as_str()).chain(["nothing", "read-only", "everything"])
        };
        let unknown = listed.iter().filter(|scope| catalog.scope(scope).is_none());
        unknown
            .map(|scope| {
                (format!("the catalog has no scope `{scope}`"), choose(scope.as_str(), known(), "Remove it"))
            })
            .collect()
    }
}

impl Default for AgentPolicy {
    fn default() -> Self {
        Self {
            anonymous: Located::new(GrantableScopes::ReadOnly),
            domain: Located::new(GrantableScopes::ReadOnly),
            verified: Located::new(GrantableScopes::Everything),
            require_signatures: false,
        }
    }
}

impl AgentPolicy {
    /// What the configuration says, whatever the register does.
    pub fn of(&self, tier: Tier) -> &GrantableScopes {
        match tier {
            Tier::Anonymous => &self.anonymous,
            Tier::Domain => &self.domain,
            Tier::Verified => &self.verified,
            Tier::Blocked => &GrantableScopes::Nothing,
        }
    }

    pub fn review(&self, catalog: &Catalog, review: &mut MistakeCollector<'_>) {
        for offer in [&self.anonymous, &self.domain, &self.verified] {
            offer.mistakes(catalog).into_iter().for_each(|(problem, fix)| review.report(offer, problem, fix));
        }
    }
}

impl Rules {
    pub fn standing(&self, agent: &Agent, now: Timestamp) -> AgentTrust {
        let operator = self.operator(agent, now);
        let tier = match (operator, agent.proven_domain()) {
            _ if self.blocks(&agent.id, agent.domain.as_deref()) => Tier::Blocked,
            (Some(_), _) => Tier::Verified,
            (None, Some(_)) => Tier::Domain,
            (None, None) => Tier::Anonymous,
        };
        AgentTrust {
            tier,
            operator: operator.map(|operator| operator.name.clone()),
            lei: operator.and_then(|operator| operator.lei.clone()),
        }
    }

    /// The tier of an agent that has shown this name to be its own, as far as a name can be.
    pub fn tier_of(&self, name: &AgentName, now: Timestamp) -> Tier {
        let (id, domain) = match name {
            AgentName::Client(id) => (id.clone(), id.host()),
            AgentName::Domain(domain) => (ClientId::random(), Some(domain.to_string())),
        };
        let proven = matches!(name, AgentName::Domain(_));
        self.standing(&Agent { id, name: String::new(), domain, proven }, now).tier
    }

    /// Who answers for it at `now`. A statement counts only while its issuer is trusted.
    pub fn operator(&self, agent: &Agent, now: Timestamp) -> Option<&Operator> {
        let is_trusted = |operator: &Operator| !matches!(&operator.verified_by, VerifiedBy::Issuer(issuer) if !self.operator_issuers.contains_key(issuer));
        self.register
            .agents
            .get(&agent.listed_as())?
            .operator
            .as_ref()
            .filter(|operator| now < operator.until && is_trusted(operator))
    }

    /// Merely claiming a blocked name is enough.
    pub fn blocks(&self, id: &ClientId, domain: Option<&str>) -> bool {
        let mut names = domain
            .into_iter()
            .flat_map(Domain::above)
            .map(AgentName::Domain)
            .chain([AgentName::Client(id.clone())]);
        !self.register.agents.is_empty()
            && names
                .any(|name| self.register.agents.get(&name).is_some_and(|listing| listing.blocked.is_some()))
    }

    /// The narrowest place that sets it. Any local program can borrow a metadata URL, so terms under that name
    /// are only for the agent that has proven it.
    fn term<'a, T>(
        &'a self,
        agent: &Agent,
        tier: Tier,
        pick: impl Fn(&'a AgentTerms) -> Option<T>,
    ) -> Option<T> {
        let names = (agent.proven || agent.domain.is_none())
            .then(|| [AgentName::Client(agent.id.clone()), agent.listed_as()]);
        let own =
            names.into_iter().flatten().filter_map(|name| Some(&self.register.agents.get(&name)?.terms));
        own.chain(self.register.tiers.get(&tier)).find_map(pick)
    }

    pub fn offer(&self, agent: &Agent, now: Timestamp) -> &GrantableScopes {
        match self.standing(agent, now).tier {
            Tier::Blocked => &GrantableScopes::Nothing,
            tier => self.term(agent, tier, |terms| terms.scopes.as_ref()).unwrap_or(self.agents.of(tier)),
        }
    }

    pub fn offered(&self, agent: &Agent, now: Timestamp) -> Scopes {
        let offer = self.offer(agent, now);
        self.catalog
            .scopes()
            .map(|(scope, _)| scope)
            .filter(|scope| offer.has(scope, &self.catalog))
            .cloned()
            .collect()
    }

    /// The bank's own limits on what this agent pays for one customer.
    pub fn cap(&self, agent: &Agent, now: Timestamp) -> Option<Limits> {
        let (tier, widest) = (self.standing(agent, now).tier, self.limits.customer);
        let picks: [fn(&AgentTerms) -> Option<Money>; 3] =
            [|terms| terms.payment, |terms| terms.day, |terms| terms.month];
        let [payment, day, month] = picks.map(|pick| self.term(agent, tier, pick));
        payment.or(day).or(month).map(|_| Limits {
            payment: payment.unwrap_or(widest.payment),
            day: day.unwrap_or(widest.day),
            month: month.unwrap_or(widest.month),
        })
    }

    pub fn calls_a_minute(&self, agent: &Agent, now: Timestamp) -> Option<NonZeroU32> {
        self.term(agent, self.standing(agent, now).tier, |terms| terms.calls_a_minute)
    }

    /// Anybody can host a key. So where an agent has a domain, only a signature from that domain, or from one
    /// that it is under, says that the call is the agent's.
    pub(crate) fn check_signer(&self, signed_by: Option<&str>, domain: Option<&str>) -> Result<(), Refusal> {
        let text = match (signed_by, domain) {
            _ if !self.agents.require_signatures => return Ok(()),
            (None, _) => {
                "This bank requires a Web Bot Auth signature on every call. Sign the request, and repeat it."
            }
            (Some(signer), Some(domain)) if !Domain::above(domain).any(|above| above.as_str() == signer) => {
                "The Signature-Agent is not this agent's own domain. Sign with a key that is published there."
            }
            _ => return Ok(()),
        };
        Err(Refusal::new(Code::InvalidSignature, text))
    }

    pub(crate) fn check_writable(&self) -> Result<(), Refusal> {
        let text = "The bank has paused all changes through agents, and nothing was done. Reads and get_operation still work. Try again later.";
        if self.register.read_only { Err(Refusal::new(Code::ReadOnly, text)) } else { Ok(()) }
    }
}
