//! Staff's requests to change the agent registry, and how each is validated.

use std::num::NonZeroU32;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::Deserialize;

use super::reason;
use crate::agent::{
    AgentName, AgentTerms, Domain, GrantableScopes, Lei, Operator, OperatorStatement, RegistryChange,
    TermsTarget, Tier, VerifiedBy,
};
use crate::initiator::Initiator;
use crate::money::Money;
use crate::{Rules, text};

/// A change to the agent registry as staff ask for it, before it is validated.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum RegistryRequest {
    /// Pauses or resumes all writes by agents.
    ReadOnly {
        /// Whether writes are paused.
        on: bool,
    },
    /// Lets agents sign in again after a restore.
    Reopen {
        /// Whether to stop assuming that the spending limits were used in the period that the restore forgot.
        #[serde(default)]
        fresh_limits: bool,
    },
    /// Blocks an agent.
    Block {
        /// The domain or client id to block.
        agent: AgentName,
        /// Why, for the record.
        reason: String,
    },
    /// Lifts a block.
    Unblock {
        /// The exact name under which the agent was blocked.
        agent: AgentName,
    },
    /// Records that staff have verified the company behind a domain's agents.
    Verify {
        /// The domain of the agents.
        domain: Domain,
        /// The company's legal name.
        name: String,
        /// The company's Legal Entity Identifier, if it has one.
        lei: Option<Lei>,
        /// How the bank can reach the company.
        contact: String,
        /// The last day of the verification, at the bank.
        until: Date,
    },
    /// Verifies the company behind a domain's agents with a signed statement from a trusted issuer.
    VerifyByStatement {
        /// The statement, as a compact JWS.
        statement: String,
    },
    /// Withdraws a domain's verification.
    Unverify {
        /// The domain that loses its operator.
        domain: Domain,
    },
    /// Replaces all the terms of a tier or an agent. A term that is left out becomes unset.
    SetTerms {
        /// The tier that gets the terms. Exactly one of this and `agent` must be given.
        tier: Option<Tier>,
        /// The agent that gets the terms.
        agent: Option<AgentName>,
        /// The scopes that a customer can grant.
        scopes: Option<GrantableScopes>,
        /// The most in one payment, as staff typed it.
        payment: Option<String>,
        /// The most for one customer in any 24 hours, as staff typed it.
        day: Option<String>,
        /// The most for one customer in any 30 days, as staff typed it.
        month: Option<String>,
        /// The rate limit for one agent on each node.
        calls_a_minute: Option<NonZeroU32>,
    },
}

impl RegistryRequest {
    /// Validates the request that `who` made, and returns the change to apply. The error is a sentence for
    /// staff.
    pub fn change(self, rules: &Rules, who: &Initiator, now: Timestamp) -> Result<RegistryChange, String> {
        Ok(match self {
            Self::ReadOnly { on } => RegistryChange::ReadOnly(on),
            Self::Reopen { fresh_limits } => RegistryChange::Reopened { fresh_limits },
            Self::Block { agent, reason: typed } => RegistryChange::Block { agent, reason: reason(&typed)? },
            Self::Unblock { agent } => RegistryChange::Unblock { agent },
            Self::Unverify { domain } => RegistryChange::Unverify { domain, at: now },
            Self::Verify { domain, name, lei, contact, until } => {
                let end = until.tomorrow().map_or(Timestamp::MAX, |day| rules.start_of(day));
                RegistryChange::Verify {
                    domain,
                    operator: Box::new(Operator::new(
                        &name,
                        lei,
                        &contact,
                        VerifiedBy::Staff(who.clone()),
                        now,
                        end,
                    )?),
                }
            }
            Self::VerifyByStatement { statement } => {
                let OperatorStatement { domain, operator } =
                    OperatorStatement::verify(&statement, &rules.operator_issuers, now)?;
                RegistryChange::Verify { domain, operator: Box::new(operator) }
            }
            Self::SetTerms { tier, agent, scopes, payment, day, month, calls_a_minute } => {
                let whom = tier
                    .map(TermsTarget::Tier)
                    .xor(agent.map(TermsTarget::Agent))
                    .ok_or("Name either a tier or an agent.")?;
                if let Some((problem, fix)) =
                    scopes.as_ref().and_then(|scopes| scopes.mistakes(&rules.catalog).pop())
                {
                    return Err(format!("{}. {fix}", text::label(&problem)));
                }
                RegistryChange::Terms {
                    whom,
                    terms: AgentTerms {
                        scopes,
                        payment: limit(rules, payment, "one payment")?,
                        day: limit(rules, day, "24 hours")?,
                        month: limit(rules, month, "30 days")?,
                        calls_a_minute,
                        unless_verified: None,
                    },
                }
            }
        })
    }
}

fn limit(rules: &Rules, typed: Option<String>, period: &str) -> Result<Option<Money>, String> {
    let read = typed.map(|typed| Money::written(&typed, rules.catalog.currency())).transpose();
    read.map_err(|error| format!("The limit for {period} {error}."))
}
