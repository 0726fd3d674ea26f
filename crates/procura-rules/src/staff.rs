//! What the bank's staff can do, and the role that each thing takes. Pages, the API and the command line all end here.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU32;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::agent::{
    AgentName, AgentTerms, Domain, GrantableScopes, Lei, Operator, OperatorStatement, RegistryChange,
    TermsTarget, Tier, VerifiedBy,
};
use crate::dispute::Correction;
use crate::initiator::Initiator;
use crate::money::Money;
use crate::{AccountId, CustomerId, DisputeId, OperationId, PackageId, Rules, text};

const MAX_REASON_CHARS: usize = 200;

/// Each has all that the ones before it have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    Disputes,
    Administrator,
}

/// docs/reference/back-office.md describes each.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum StaffRequest {
    DisconnectCustomer {
        customer: CustomerId,
        reason: String,
    },
    DisconnectAccount {
        account: AccountId,
        reason: String,
    },
    ResetKeys {
        customer: CustomerId,
        reason: String,
    },
    Settle {
        operation: OperationId,
        outcome: SettledOutcome,
        reference: Option<String>,
        reason: String,
    },
    OpenDispute {
        #[serde(default)]
        operations: BTreeSet<OperationId>,
        notified: Option<Timestamp>,
        learned: Option<Timestamp>,
        statement_sent: Option<Date>,
        #[serde(default)]
        business_account: bool,
        #[serde(default)]
        new_account: bool,
    },
    AddToDispute {
        dispute: DisputeId,
        #[serde(default)]
        operations: BTreeSet<OperationId>,
    },
    CorrectDispute(Correction),
    CloseDispute {
        dispute: DisputeId,
    },
    Hold {
        customer: CustomerId,
        reason: String,
    },
    Release {
        customer: CustomerId,
    },
    Erase {
        customer: CustomerId,
    },
    #[serde(skip)]
    Registry(RegistryRequest),
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SettledOutcome {
    Performed,
    Failed,
}

/// Somebody who has shown their role.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staff {
    pub who: Initiator,
    pub role: Role,
}

/// An action whose role has been checked. Nothing else can be carried out.
#[derive(Debug)]
#[must_use]
pub struct AuthorizedRequest {
    who: Initiator,
    action: StaffRequest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("That takes the {0} role, which you do not have. Nothing was changed.")]
pub struct Forbidden(Role);

impl Staff {
    pub fn has(&self, role: Role) -> Result<&Initiator, Forbidden> {
        if self.role >= role { Ok(&self.who) } else { Err(Forbidden(role)) }
    }

    pub fn allow(&self, action: StaffRequest) -> Result<AuthorizedRequest, Forbidden> {
        Ok(AuthorizedRequest { who: self.has(action.role())?.clone(), action })
    }
}

impl AuthorizedRequest {
    pub fn into_parts(self) -> (Initiator, StaffRequest) {
        (self.who, self.action)
    }
}

impl StaffRequest {
    fn role(&self) -> Role {
        match self {
            Self::DisconnectCustomer { .. }
            | Self::DisconnectAccount { .. }
            | Self::ResetKeys { .. }
            | Self::Settle { .. }
            | Self::OpenDispute { .. }
            | Self::AddToDispute { .. }
            | Self::CorrectDispute(_)
            | Self::CloseDispute { .. }
            | Self::Hold { .. } => Role::Disputes,
            Self::Release { .. } | Self::Erase { .. } | Self::Registry(_) => Role::Administrator,
        }
    }

    /// From its name and the members of its JSON. A fault names the member that it is in.
    pub fn read(name: &str, members: Map<String, Value>) -> Result<Self, String> {
        let named = Value::from_iter([(name, members)]);
        let explain = |error: serde_path_to_error::Error<serde_json::Error>| {
            let member = error.path().iter().nth(1).map(|member| format!("`{member}`: ")).unwrap_or_default();
            format!("{member}{}.", error.inner())
        };
        match serde_path_to_error::deserialize(&named) {
            Err(error) if error.inner().to_string().starts_with(&format!("unknown variant `{name}`")) => {
                serde_path_to_error::deserialize(&named).map(Self::Registry).map_err(|error| {
                    match error.path().iter().next() {
                        None => "There is no such action.".to_owned(),
                        Some(_) => explain(error),
                    }
                })
            }
            read => read.map_err(explain),
        }
    }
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

/// Why staff did something, fit for a record.
pub fn reason(typed: &str) -> Result<String, &'static str> {
    Some(text::line(typed, MAX_REASON_CHARS))
        .filter(|reason| !reason.is_empty())
        .ok_or("Say why in a few words, for the record.")
}

/// What staff did, with their reason. It is in the staff's own chain, which no package holds, and which alone names them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StaffAction {
    SignedIn(Role),
    DisconnectedCustomer { customer: CustomerId, reason: String },
    DisconnectedAccount { account: AccountId, customers: Vec<CustomerId>, reason: String },
    ResetKeys { customer: CustomerId, reason: String },
    Settled { operation: OperationId, customer: CustomerId, outcome: SettledOutcome, reason: String },
    CorrectedOutcome { operation: OperationId, customer: CustomerId, outcome: SettledOutcome, reason: String },
    OpenedDispute { dispute: DisputeId, customer: CustomerId },
    AddedToDispute { dispute: DisputeId, customer: CustomerId },
    CorrectedDispute { dispute: DisputeId, customer: CustomerId, reason: String },
    ClosedDispute { dispute: DisputeId, customer: CustomerId },
    Exported { package: PackageId, customer: CustomerId },
    Viewed { customer: CustomerId },
    Erased { customer: CustomerId, records: u64 },
    Pruned { records: u64 },
    Restored,
}

impl StaffAction {
    /// Those whose hold or dispute keeps its record.
    pub fn customers(&self) -> &[CustomerId] {
        match self {
            Self::SignedIn(_) | Self::Pruned { .. } | Self::Restored => &[],
            Self::DisconnectedAccount { customers, .. } => customers,
            Self::DisconnectedCustomer { customer, .. }
            | Self::ResetKeys { customer, .. }
            | Self::Settled { customer, .. }
            | Self::CorrectedOutcome { customer, .. }
            | Self::OpenedDispute { customer, .. }
            | Self::AddedToDispute { customer, .. }
            | Self::CorrectedDispute { customer, .. }
            | Self::Viewed { customer }
            | Self::ClosedDispute { customer, .. }
            | Self::Exported { customer, .. }
            | Self::Erased { customer, .. } => std::slice::from_ref(customer),
        }
    }

    /// Whether it changed an authority or an outcome. This record alone says who did that, so it is kept as long.
    pub(crate) fn is_lasting(&self) -> bool {
        !matches!(
            self,
            Self::SignedIn(_)
                | Self::Viewed { .. }
                | Self::Exported { .. }
                | Self::Erased { .. }
                | Self::Pruned { .. }
        )
    }
}

impl fmt::Display for StaffAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SignedIn(role) => write!(f, "The back office was opened in the {role} role"),
            Self::DisconnectedCustomer { customer, reason } => {
                write!(f, "Every agent of {customer} was disconnected ({reason})")
            }
            Self::DisconnectedAccount { account, reason, .. } => {
                write!(f, "Every agent on the account {account} was disconnected ({reason})")
            }
            Self::ResetKeys { customer, reason } => {
                write!(f, "The keys of {customer} were removed ({reason})")
            }
            Self::OpenedDispute { dispute, customer } => write!(f, "{dispute} was opened for {customer}"),
            Self::ClosedDispute { dispute, .. } => write!(f, "{dispute} was closed"),
            Self::Exported { package, customer } => {
                write!(f, "Records of {customer} were exported as {package}")
            }
            Self::Erased { customer, records } => {
                write!(f, "An erasure for {customer} took {records} records")
            }
            Self::Settled { operation, outcome, reason, .. } => {
                write!(f, "{operation} was settled as {outcome} ({reason})")
            }
            Self::CorrectedOutcome { operation, outcome, reason, .. } => {
                write!(f, "{operation} was corrected, and settled as {outcome} ({reason})")
            }
            Self::AddedToDispute { dispute, customer } => write!(f, "{dispute} of {customer} was added to"),
            Self::CorrectedDispute { dispute, reason, .. } => write!(f, "{dispute} was corrected ({reason})"),
            Self::Viewed { customer } => write!(f, "Records of {customer} were looked at"),
            Self::Pruned { records } => write!(f, "{records} records whose time had passed were erased"),
            Self::Restored => {
                f.write_str("The store was restored from a backup, and every agent was disconnected")
            }
        }
    }
}

impl fmt::Display for SettledOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Performed => "performed",
            Self::Failed => "failed",
        })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Viewer => "viewer",
            Self::Disputes => "disputes",
            Self::Administrator => "administrator",
        })
    }
}
