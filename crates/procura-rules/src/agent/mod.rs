//! Who an agent is, and how far the bank trusts it.

mod name;
mod operator;
mod policy;
mod registry;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::name::{AgentName, Domain};
pub use self::operator::{Lei, Operator, OperatorStatement, VerifiedBy};
pub use self::policy::{AgentPolicy, GrantableScopes};
pub use self::registry::{AgentRegistry, AgentTerms, RegistryChange, RegistryEntry, TermsTarget};
use crate::ClientId;

/// An agent as it presented itself at sign-in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    pub id: ClientId,
    /// The agent's own choice, and so no evidence of anything.
    pub name: String,
    /// The host of its metadata URL. A registered client has none.
    pub domain: Option<String>,
    /// Whether it showed that it controls `domain`, by a client assertion or an HTTPS redirect there.
    pub proven: bool,
}

impl Agent {
    /// What grants, totals and idempotency keys hang from. Any local program can borrow an unproven
    /// id, so it shares none of them with the agent that proved the same id.
    pub fn key(&self) -> String {
        format!("{}:{}", if self.proven { "proven" } else { "claimed" }, self.id)
    }

    pub fn proven_domain(&self) -> Option<&str> {
        self.domain.as_deref().filter(|_| self.proven)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    Anonymous,
    Domain,
    Verified,
    Blocked,
}

/// The bank's present view of an agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentTrust {
    pub tier: Tier,
    /// The company that answers for it, where the bank has verified one.
    pub operator: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lei: Option<Lei>,
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Anonymous => "anonymous",
            Self::Domain => "domain",
            Self::Verified => "verified",
            Self::Blocked => "blocked",
        })
    }
}
