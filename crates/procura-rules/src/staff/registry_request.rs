//! Staff's requests to change the agent registry, and how each is validated.

use std::num::NonZeroU32;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::Deserialize;

use super::reason;
use crate::agent::{
    AgentName, AgentTerms, Domain, GrantableScopes, Lei, Operator, OperatorStatement, RegistryChange,
    TermsTarget, Tier, VerifiedBy,
};
use crate::initiator::Initiator;
use crate::money::Money;
use crate::{Rules, text};

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum RegistryRequest {
    ReadOnly {
        on: bool,
    },
    Block {
        agent: AgentName,
        reason: String,
    },
    Unblock {
        agent: AgentName,
    },
    Verify {
        domain: Domain,
        name: String,
        lei: Option<Lei>,
        contact: String,
        until: Date,
    },
    VerifyByStatement {
        statement: String,
    },
    Unverify {
        domain: Domain,
    },
    SetTerms {
        tier: Option<Tier>,
        agent: Option<AgentName>,
        scopes: Option<GrantableScopes>,
        payment: Option<String>,
        day: Option<String>,
        month: Option<String>,
        calls_a_minute: Option<NonZeroU32>,
    },
}

impl RegistryRequest {
    pub fn change(self, rules: &Rules, who: &Initiator, now: Timestamp) -> Result<RegistryChange, String> {
        Ok(match self {
            Self::ReadOnly { on } => RegistryChange::ReadOnly(on),
            Self::Block { agent, reason: typed } => RegistryChange::Block { agent, reason: reason(&typed)? },
            Self::Unblock { agent } => RegistryChange::Unblock { agent },
            Self::Unverify { domain } => RegistryChange::Unverify { domain, at: now },
            Self::Verify { domain, name, lei, contact, until } => {
                let end = until
                    .tomorrow()
                    .ok()
                    .and_then(|day| Offset::UTC.to_timestamp(day.into()).ok())
                    .unwrap_or(Timestamp::MAX);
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
                    },
                }
            }
        })
    }
}

fn limit(rules: &Rules, typed: Option<String>, period: &str) -> Result<Option<Money>, String> {
    let read = typed.map(|typed| Money::typed(&typed, rules.catalog.currency())).transpose();
    read.map_err(|error| format!("The limit for {period} {error}."))
}
