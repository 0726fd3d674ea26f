//! What the bank knows of agents: which it trusts, and how busy each has been.

mod activity;
mod registry;

use procura_rules::agent::{Agent, AgentTrust};
use serde_json::{Value, json};

pub use self::activity::ActivityCounter;
pub(crate) use self::activity::DAYS;
pub use self::registry::RegistryCache;
pub(crate) use self::registry::operator_issuers;
pub use procura_store::ActivityCounts;

/// An agent, as the bank's systems are told of it. The agent chose its own name.
pub fn describe_agent(agent: &Agent, standing: &AgentTrust) -> Value {
    json!({
        "id": agent.id,
        "claimed_name": agent.name,
        "proven_domain": agent.proven_domain(),
        "tier": standing.tier,
        "operator": standing.operator,
        "lei": standing.lei,
    })
}
