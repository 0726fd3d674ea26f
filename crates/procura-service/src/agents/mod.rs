//! What the bank knows of agents: which it trusts, and how busy each has been.

mod activity;
mod registry;

use procura_rules::agent::{Agent, AgentTrust};
pub use procura_store::ActivityCounts;
use serde_json::{Value, json};

pub(crate) use self::activity::{ActivityCounter, DAYS};
pub use self::registry::RegistryCache;
pub(crate) use self::registry::operator_issuers;

/// An agent, as the bank's systems are told of it. The agent chose its own name.
pub fn describe_agent(agent: &Agent, trust: &AgentTrust) -> Value {
    json!({
        "id": agent.id,
        "claimed_name": agent.name,
        "proven_domain": agent.proven_domain(),
        "tier": trust.tier,
        "operator": trust.operator,
        "lei": trust.lei,
    })
}
