//! Grants.

use std::collections::BTreeMap;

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
    pub id: GrantId,
    /// Counts the customer's consents.
    pub version: u32,
    pub customer: CustomerId,
    pub agent: Agent,
    /// The company that answers for the agent, as the consent page named it.
    pub operator: Option<String>,
    pub purpose: String,
    pub lawful_basis: LegalBasis,
    pub scopes: Scopes,
    /// What the customer has unticked, so that the next consent page does not tick it for them.
    pub refused: Scopes,
    /// Each shared account, with the name that the consent page gave it.
    pub accounts: BTreeMap<AccountId, String>,
    /// `None` where no granted scope moves money.
    pub limits: Option<Limits>,
    pub connected_at: Timestamp,
    pub expires_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}

/// Why the bank may show the customer's data to the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LegalBasis {
    Consent,
    /// A Mediated Sign-In made the grant, so the customer has chosen none of it.
    PasswordShared,
}

impl LegalBasis {
    pub fn plainly(self) -> &'static str {
        match self {
            Self::Consent => "The customer's consent, given on the bank's own page",
            Self::PasswordShared => "The customer gave the agent their password, and saw no consent page",
        }
    }
}

impl Grant {
    pub fn by_password(&self) -> bool {
        self.lawful_basis == LegalBasis::PasswordShared
    }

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

/// Counts every change to the authority under a grant: a consent, a disconnect, a revoked token.
/// A decision names the epoch that it saw, and its commit fails if that has moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch(pub i64);
