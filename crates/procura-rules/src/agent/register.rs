//! The register: what staff have laid down while the gateway runs. It lies over the configuration's tiers.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AgentName, Domain, Offer, Operator, Tier, Voucher};
use crate::money::Money;

/// Every node holds the whole of it.
const MAX_LISTINGS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Register {
    /// Counts its changes. A decision names the one that it saw, and its commit fails if that has moved.
    pub version: i64,
    /// Whether every write is refused.
    pub read_only: bool,
    pub tiers: BTreeMap<Tier, Terms>,
    pub agents: BTreeMap<AgentName, Listing>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// Why, if it is blocked. A domain's block covers its subdomains.
    pub blocked: Option<String>,
    pub operator: Option<Operator>,
    /// When staff last took its verification away. No statement from before then brings that back.
    pub unverified_at: Option<Timestamp>,
    pub terms: Terms,
}

/// Whatever is unset comes from the next wider place: client id, domain, tier, configuration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub scopes: Option<Offer>,
    /// These three bound what one agent may pay for one customer.
    pub payment: Option<Money>,
    pub day: Option<Money>,
    pub month: Option<Money>,
    /// For one agent, over all its customers, on each node.
    pub calls_a_minute: Option<NonZeroU32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Whom {
    Tier(Tier),
    Agent(AgentName),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    ReadOnly(bool),
    Block { agent: AgentName, reason: String },
    Unblock { agent: AgentName },
    Verify { domain: Domain, operator: Box<Operator> },
    Unverify { domain: Domain, at: Timestamp },
    Terms { whom: Whom, terms: Terms },
}

impl Register {
    pub fn listing(&self, domain: &Domain) -> Option<&Listing> {
        self.agents.get(&AgentName::Domain(domain.clone()))
    }

    /// Whether a statement's operator is news. It never overrules what staff have said.
    pub fn takes(&self, domain: &Domain, stated: &Operator, now: Timestamp) -> bool {
        let is_outdated = |known: &Operator| match known.verified_by {
            Voucher::Staff(_) => known.until <= now,
            Voucher::Issuer(_) => known.verified_at < stated.verified_at,
        };
        self.listing(domain).is_none_or(|listing| {
            listing.unverified_at.is_none_or(|at| at < stated.verified_at)
                && listing.operator.as_ref().is_none_or(is_outdated)
        })
    }

    pub fn changed(mut self, change: &Change) -> Result<Self, &'static str> {
        match change.clone() {
            Change::ReadOnly(read_only) => self.read_only = read_only,
            Change::Block { agent, reason } => self.agents.entry(agent).or_default().blocked = Some(reason),
            Change::Unblock { agent } => {
                let blocked = self.agents.get_mut(&agent).and_then(|listing| listing.blocked.take());
                blocked.ok_or("Nothing is blocked under that very name.")?;
            }
            Change::Verify { domain, operator } => {
                self.agents.entry(AgentName::Domain(domain)).or_default().operator = Some(*operator)
            }
            Change::Unverify { domain, at } => {
                let listing = self
                    .agents
                    .get_mut(&AgentName::Domain(domain))
                    .filter(|listing| listing.operator.is_some());
                let listing = listing.ok_or("That domain has no operator.")?;
                (listing.operator, listing.unverified_at) = (None, Some(at));
            }
            Change::Terms { whom: Whom::Tier(Tier::Blocked), .. } => {
                return Err("A blocked agent gets nothing.");
            }
            Change::Terms { whom: Whom::Tier(tier), terms } => drop(self.tiers.insert(tier, terms)),
            Change::Terms { whom: Whom::Agent(agent), terms } => {
                self.agents.entry(agent).or_default().terms = terms
            }
        }
        self.agents.retain(|_, listing| *listing != Listing::default());
        // A block must never fail for want of room.
        if self.agents.len() > MAX_LISTINGS && matches!(change, Change::Verify { .. } | Change::Terms { .. })
        {
            return Err("The register is full, at 10,000 agents.");
        }
        self.version += 1;
        Ok(self)
    }
}

impl fmt::Display for Terms {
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

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ReadOnly(true) => f.write_str("The gateway was made read-only"),
            Self::ReadOnly(false) => f.write_str("Writes were allowed again"),
            Self::Block { agent, reason } => write!(f, "{agent} was blocked ({reason})"),
            Self::Unblock { agent } => write!(f, "{agent} was unblocked"),
            Self::Verify { domain, operator } => write!(f, "{domain} was verified as {}", operator.name),
            Self::Unverify { domain, .. } => write!(f, "{domain} lost its verification"),
            Self::Terms { whom: Whom::Tier(tier), terms } => write!(f, "The {tier} tier was given {terms}"),
            Self::Terms { whom: Whom::Agent(agent), terms } => write!(f, "{agent} was given {terms}"),
        }
    }
}
