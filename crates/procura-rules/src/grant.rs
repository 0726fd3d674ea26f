//! Grants: what one customer allows one agent to do, and until when.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::agent::Agent;
use crate::limits::Limits;
use crate::{AccountId, Code, CustomerId, GrantId, Refusal, Scopes};

/// The longest that one consent can last, in days.
pub const MAX_DAYS: u16 = 365;

/// What one customer lets one agent do. [`crate::consent`] makes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The grant's id, which stays the same when the customer consents again.
    pub id: GrantId,
    /// Starts at 1, and goes up each time that the grant's terms are replaced, as by a new consent.
    pub version: u32,
    /// The customer who gave the grant.
    pub customer: CustomerId,
    /// The agent that holds the grant.
    pub agent: Agent,
    /// The company that is accountable for the agent, as the consent page named it.
    pub operator: Option<String>,
    /// What the agent is for, as the customer confirmed it.
    pub purpose: String,
    /// Why the bank may show the customer's data to the agent.
    pub lawful_basis: LegalBasis,
    /// The scopes that the customer granted.
    pub scopes: Scopes,
    /// The scopes that the customer unticked, so that the next consent page does not tick them again.
    pub refused: Scopes,
    /// Each shared account, with the name that the consent page gave it.
    pub accounts: BTreeMap<AccountId, String>,
    /// The customer's spending limits for this agent. There are none if no granted scope moves money.
    pub limits: Option<Limits>,
    /// When the first version of the grant was made.
    pub connected_at: Timestamp,
    /// When the grant expires, unless it is ended sooner.
    pub expires_at: Timestamp,
    /// When the grant was ended, as by a disconnect, if it has been.
    pub ended_at: Option<Timestamp>,
}

/// Those among `all` of a customer's grants that are for the agent of one of the `chosen`.
pub fn of_the_same_agents(all: &[Grant], chosen: &BTreeSet<GrantId>) -> BTreeSet<GrantId> {
    let agents: BTreeSet<_> =
        all.iter().filter(|grant| chosen.contains(&grant.id)).map(|grant| grant.agent.key()).collect();
    all.iter().filter(|grant| agents.contains(&grant.agent.key())).map(|grant| grant.id.clone()).collect()
}

/// Why the bank may show the customer's data to the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LegalBasis {
    /// The customer consented on the bank's own page.
    Consent,
    /// The customer gave the agent their password, for a Mediated Sign-In, and so chose none of the grant's
    /// terms.
    PasswordShared,
}

impl LegalBasis {
    /// The basis as a sentence for people to read.
    pub fn plainly(self) -> &'static str {
        match self {
            Self::Consent => "The customer's consent, given on the bank's own page",
            Self::PasswordShared => "The customer gave the agent their password, and saw no consent page",
        }
    }
}

impl Grant {
    /// Whether a Mediated Sign-In made the grant, so that the customer saw no consent page.
    pub fn by_password(&self) -> bool {
        self.lawful_basis == LegalBasis::PasswordShared
    }

    /// Whether the grant has neither been ended nor expired.
    pub fn is_live(&self, now: Timestamp) -> bool {
        self.ended_at.is_none() && now < self.expires_at
    }

    /// When access ended, or will.
    pub fn ends_at(&self) -> Timestamp {
        self.ended_at.map_or(self.expires_at, |ended_at| ended_at.min(self.expires_at))
    }

    pub(crate) fn check_live(&self, now: Timestamp) -> Result<(), Refusal> {
        let text = match self.ended_at {
            _ if self.is_live(now) => return Ok(()),
            Some(ended_at) if ended_at < self.expires_at => {
                "The customer or the bank disconnected this agent. Stop, and sign in again only if the customer asks you to."
            }
            _ => "The customer's permission has expired. Ask them to connect this agent again.",
        };
        Err(Refusal::new(Code::InvalidToken, text))
    }
}

/// A grant's counter, which goes up with every consent, disconnect and revoked token. A decision notes the
/// epoch that it saw, and is not committed if the epoch has changed since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch(pub i64);
