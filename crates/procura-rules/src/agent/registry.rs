//! The register: what staff have laid down while the gateway runs. It lies over the configuration's tiers.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AgentName, Domain, GrantableScopes, Operator, Tier, VerifiedBy};
use crate::money::Money;

/// Every node holds the whole of it.
const MAX_ENTRIES: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentRegistry {
    /// Counts its changes. A decision names the one that it saw, and its commit fails if that has moved.
    pub version: i64,
    /// Whether every write is refused.
    pub read_only: bool,
    pub tiers: BTreeMap<Tier, AgentTerms>,
    pub agents: BTreeMap<AgentName, RegistryEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegistryEntry {
    /// Why, if it is blocked. A domain's block covers its subdomains.
    pub blocked: Option<String>,
    pub operator: Option<Operator>,
    /// When staff last took its verification away. No statement from before then brings that back.
    pub unverified_at: Option<Timestamp>,
    pub terms: AgentTerms,
}

/// Whatever is unset comes from the next wider place: client id, domain, tier, configuration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentTerms {
    pub scopes: Option<GrantableScopes>,
    /// These three bound what one agent may pay for one customer.
    pub payment: Option<Money>,
    pub day: Option<Money>,
    pub month: Option<Money>,
    /// For one agent, over all its customers, on each node.
    pub calls_a_minute: Option<NonZeroU32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TermsTarget {
    Tier(Tier),
    Agent(AgentName),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RegistryChange {
    ReadOnly(bool),
    Block { agent: AgentName, reason: String },
    Unblock { agent: AgentName },
    Verify { domain: Domain, operator: Box<Operator> },
    Unverify { domain: Domain, at: Timestamp },
    Terms { whom: TermsTarget, terms: AgentTerms },
}

impl AgentRegistry {
    fn domain_entry(&self, domain: &Domain) -> Option<&RegistryEntry> {
        self.agents.get(&AgentName::Domain(domain.clone()))
    }

    /// Whether a statement's operator is news. It never overrules what staff have said.
    pub fn accepts_statement(&self, domain: &Domain, stated: &Operator, now: Timestamp) -> bool {
        let is_outdated = |known: &Operator| match known.verified_by {
            VerifiedBy::Staff(_) => known.until <= now,
            VerifiedBy::Issuer(_) => known.verified_at < stated.verified_at,
        };
        self.domain_entry(domain).is_none_or(|entry| {
            entry.unverified_at.is_none_or(|at| at < stated.verified_at)
                && entry.operator.as_ref().is_none_or(is_outdated)
        })
    }

    pub fn changed(mut self, change: &RegistryChange) -> Result<Self, &'static str> {
        match change.clone() {
            RegistryChange::ReadOnly(read_only) => self.read_only = read_only,
            RegistryChange::Block { agent, reason } => {
                self.agents.entry(agent).or_default().blocked = Some(reason)
            }
            RegistryChange::Unblock { agent } => {
                let blocked = self.agents.get_mut(&agent).and_then(|entry| entry.blocked.take());
                blocked.ok_or("Nothing is blocked under that very name.")?;
            }
            RegistryChange::Verify { domain, operator } => {
                self.agents.entry(AgentName::Domain(domain)).or_default().operator = Some(*operator)
            }
            RegistryChange::Unverify { domain, at } => {
                let entry =
                    self.agents.get_mut(&AgentName::Domain(domain)).filter(|entry| entry.operator.is_some());
                let entry = entry.ok_or("That domain has no operator.")?;
                entry.operator = None;
                entry.unverified_at = Some(at);
            }
            RegistryChange::Terms { whom: TermsTarget::Tier(Tier::Blocked), .. } => {
                return Err("A blocked agent gets nothing.");
            }
            RegistryChange::Terms { whom: TermsTarget::Tier(tier), terms } => {
                self.tiers.insert(tier, terms);
            }
            RegistryChange::Terms { whom: TermsTarget::Agent(agent), terms } => {
                self.agents.entry(agent).or_default().terms = terms
            }
        }
        self.agents.retain(|_, entry| *entry != RegistryEntry::default());
        // A block must never fail for want of room.
        if self.agents.len() > MAX_ENTRIES
            && matches!(change, RegistryChange::Verify { .. } | RegistryChange::Terms { .. })
        {
            return Err("The register is full, at 10,000 agents.");
        }
        self.version += 1;
        Ok(self)
    }
}

impl fmt::Display for AgentTerms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.scopes.as_ref().map(|scopes| format!("scopes: {scopes}")),
            self.payment.map(|limit| format!("{limit} a payment")),
            self.day.map(|limit| format!("{limit} in 24 hours")),
            self.month.map(|limit| format!("{limit} in 30 days")),
            self.calls_a_minute.map(|calls| format!("{calls} calls a minute")),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        f.write_str(&if parts.is_empty() { "no terms of its own".to_owned() } else { parts.join("; ") })
    }
}

impl fmt::Display for RegistryChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ReadOnly(true) => f.write_str("The gateway was made read-only"),
            Self::ReadOnly(false) => f.write_str("Writes were allowed again"),
            Self::Block { agent, reason } => write!(f, "{agent} was blocked ({reason})"),
            Self::Unblock { agent } => write!(f, "{agent} was unblocked"),
            Self::Verify { domain, operator } => write!(f, "{domain} was verified as {}", operator.name),
            Self::Unverify { domain, .. } => write!(f, "{domain} lost its verification"),
            Self::Terms { whom: TermsTarget::Tier(tier), terms } => {
                write!(f, "The {tier} tier was given {terms}")
            }
            Self::Terms { whom: TermsTarget::Agent(agent), terms } => write!(f, "{agent} was given {terms}"),
        }
    }
}
