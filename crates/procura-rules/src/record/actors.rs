//! Who a record says has acted, and for whom.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Chain;
use crate::agent::{Agent, AgentTrust};
use crate::grant::Grant;
use crate::initiator::Initiator;
use crate::{CustomerId, GrantId, OperationId, Rules};

/// Who acted, and for whom.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Actors {
    /// An agent acted for a customer under a grant, or the gateway did on that grant's behalf.
    Grant {
        /// The grant's id.
        id: GrantId,
        /// The number of the grant's latest consent at the time.
        version: u32,
        /// The customer for whom the agent acted.
        customer: CustomerId,
        /// The agent, as it presented itself at sign-in.
        agent: Agent,
        /// How far the bank trusted the agent at the time.
        standing: AgentTrust,
    },
    /// The customer acted on the bank's own pages, or the gateway did for them, with no agent.
    Customer(CustomerId),
    /// Somebody who is not a customer acted on this application, or the gateway did for them.
    Applicant(OperationId),
    /// An agent that is signing in, before anybody knows for whom.
    Agent(Agent),
    /// Somebody worked on the records themselves, as in an export or an erasure. This names no agent, so it can be kept
    /// after the other records are gone.
    Office {
        /// Who did it.
        who: Initiator,
        /// The chain that the record goes into.
        chain: Chain,
        /// The customer whose chain that is, if it is one customer's.
        customer: Option<CustomerId>,
    },
    /// The caller sent no token.
    SignedOut,
    /// The caller's token is not one that the gateway knows.
    Unverified,
}

impl Actors {
    /// The agent and the customer of a grant, with the bank's trust in that agent at `now`.
    pub fn of(rules: &Rules, grant: &Grant, now: Timestamp) -> Self {
        Self::Grant {
            id: grant.id.clone(),
            version: grant.version,
            customer: grant.customer.clone(),
            agent: grant.agent.clone(),
            standing: rules.trust(&grant.agent, now),
        }
    }

    /// The customer that the record is about, if it is about one.
    pub fn customer(&self) -> Option<&CustomerId> {
        match self {
            Self::Grant { customer, .. } | Self::Customer(customer) => Some(customer),
            Self::Office { customer, .. } => customer.as_ref(),
            Self::Applicant(_) | Self::Agent(_) | Self::SignedOut | Self::Unverified => None,
        }
    }

    /// The agent that acted, if one did and it is known.
    pub fn agent(&self) -> Option<&Agent> {
        match self {
            Self::Grant { agent, .. } | Self::Agent(agent) => Some(agent),
            _ => None,
        }
    }
}
