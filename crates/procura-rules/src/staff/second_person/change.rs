//! The changes that can be made to wait for a second person.

use std::fmt;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::agent::{RegistryChange, TermsTarget, VerifiedBy};
use crate::initiator::Initiator;
use crate::staff::{Role, SettledOutcome};
use crate::{CustomerId, OperationId, text};

/// A validated change that may need a second person. What is stored, shown and carried out is this one value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GuardedChange {
    /// Changes the agent registry.
    Registry(RegistryChange),
    /// Enters an operation's outcome by hand.
    Settle {
        /// The operation to settle.
        operation: OperationId,
        /// The customer whose operation it is.
        customer: CustomerId,
        /// Whether the bank carried it out.
        outcome: SettledOutcome,
        /// The bank's own id for what it did.
        reference: Option<String>,
        /// How staff know.
        reason: String,
    },
    /// Applies a status to an operation, as if the bank's API had given it.
    ReportStatus {
        /// The operation that the status is of.
        operation: OperationId,
        /// The customer whose operation it is.
        customer: CustomerId,
        /// The bank's own id for it.
        reference: Option<String>,
        /// The status, in the bank's own word.
        status: String,
    },
    /// Enters an application's outcome by hand.
    SettleApplication {
        /// The application to settle.
        application: OperationId,
        /// Whether the bank accepted it.
        outcome: SettledOutcome,
        /// The applicant's id as a customer, if they have become one.
        customer: Option<CustomerId>,
        /// How staff know.
        reason: String,
    },
    /// Lifts a legal hold.
    Release {
        /// The customer whose hold is lifted.
        customer: CustomerId,
    },
    /// Erases those of a customer's records that no longer have to be kept.
    Erase {
        /// The customer whose records are erased.
        customer: CustomerId,
    },
}

/// Proof that a change needs no second person, or has had one. The services carry out no other [`GuardedChange`], so
/// the check cannot be skipped.
#[derive(Debug)]
#[must_use]
pub struct PermittedChange {
    pub(super) who: Initiator,
    pub(super) change: GuardedChange,
}

impl PermittedChange {
    /// Who asked for the change, and the change itself.
    pub fn into_parts(self) -> (Initiator, GuardedChange) {
        (self.who, self.change)
    }
}

impl GuardedChange {
    /// The action's name in the API.
    pub fn action(&self) -> &'static str {
        match self {
            Self::Registry(change) => match change {
                RegistryChange::ReadOnly(_) => "read_only",
                RegistryChange::Block { .. } => "block",
                RegistryChange::Unblock { .. } => "unblock",
                RegistryChange::Verify { operator, .. } => match operator.verified_by {
                    VerifiedBy::Staff(_) => "verify",
                    VerifiedBy::Issuer(_) => "verify_by_statement",
                },
                RegistryChange::Unverify { .. } => "unverify",
                RegistryChange::Terms { .. } => "set_terms",
                RegistryChange::Restored(_) => "restore",
                RegistryChange::Reopened { .. } => "reopen",
            },
            Self::Settle { .. } => "settle",
            Self::ReportStatus { .. } => "report_status",
            Self::SettleApplication { .. } => "settle_application",
            Self::Release { .. } => "release",
            Self::Erase { .. } => "erase",
        }
    }

    /// The lowest role that may approve or decline it, which is the role that it takes to ask.
    pub(super) fn role(&self) -> Role {
        match self {
            Self::Settle { .. } | Self::ReportStatus { .. } | Self::SettleApplication { .. } => {
                Role::Disputes
            }
            Self::Registry(_) | Self::Release { .. } | Self::Erase { .. } => Role::Administrator,
        }
    }

    /// The customer whom it concerns, if it concerns one.
    pub fn customer(&self) -> Option<&CustomerId> {
        match self {
            Self::Registry(_) => None,
            Self::SettleApplication { customer, .. } => customer.as_ref(),
            Self::Settle { customer, .. }
            | Self::ReportStatus { customer, .. }
            | Self::Release { customer }
            | Self::Erase { customer } => Some(customer),
        }
    }

    /// The operation that it changes, if it changes one.
    pub fn operation(&self) -> Option<&OperationId> {
        match self {
            Self::Settle { operation, .. } | Self::ReportStatus { operation, .. } => Some(operation),
            Self::Registry(_)
            | Self::SettleApplication { .. }
            | Self::Release { .. }
            | Self::Erase { .. } => None,
        }
    }

    /// Names the thing that it changes. Carrying out a change outdates every waiting request with the same subject,
    /// even if that leaves the thing as it was, as a second block does.
    pub fn subject(&self) -> String {
        match self {
            Self::Registry(RegistryChange::Terms { whom: TermsTarget::Tier(tier), .. }) => {
                format!("tier {tier}")
            }
            Self::Registry(change) => {
                change.agent().map_or_else(|| self.action().to_owned(), |agent| format!("agent {agent}"))
            }
            Self::Settle { operation, .. } | Self::ReportStatus { operation, .. } => operation.to_string(),
            Self::SettleApplication { application, .. } => application.to_string(),
            Self::Release { customer } => format!("hold {customer}"),
            Self::Erase { customer } => format!("records {customer}"),
        }
    }

    /// Says what would be done, with every value that would be stored. Times are on the clocks of `zone`.
    pub fn describe(&self, zone: &TimeZone) -> String {
        fmt::from_fn(|f| self.write_description(zone, f)).to_string()
    }

    fn write_description(&self, zone: &TimeZone, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let with = |reference: &Option<String>| {
            reference
                .as_ref()
                .map(|reference| format!(", with the reference “{reference}”"))
                .unwrap_or_default()
        };
        match self {
            Self::Registry(change) => describe_registry_change(change, zone, f),
            Self::Settle { operation, customer, outcome, reference, .. } => {
                write!(f, "Settle {operation} of {customer} as {outcome}{}", with(reference))
            }
            Self::ReportStatus { operation, customer, reference, status } => {
                write!(f, "Report {operation} of {customer} as “{status}”{}", with(reference))
            }
            Self::SettleApplication { application, outcome, customer, .. } => {
                write!(f, "Settle the application {application} as {outcome}")?;
                customer.iter().try_for_each(|customer| write!(f, ", for the customer {customer}"))
            }
            Self::Release { customer } => write!(f, "Release the legal hold on {customer}"),
            Self::Erase { customer } => write!(f, "Erase the records of {customer} whose time has passed"),
        }
    }
}

/// Says what [`GuardedChange::describe`] does, with times in UTC.
impl fmt::Display for GuardedChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_description(&TimeZone::UTC, f)
    }
}

fn describe_registry_change(
    change: &RegistryChange,
    zone: &TimeZone,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    match change {
        RegistryChange::Verify { domain, operator } => {
            let lei = operator.lei.as_ref().map_or_else(|| "no LEI".to_owned(), |lei| format!("LEI {lei}"));
            let until = text::local_moment(operator.until, zone);
            write!(
                f,
                "Verify {domain} as “{}”, with {lei} and the contact “{}”",
                operator.name, operator.contact
            )?;
            match &operator.verified_by {
                VerifiedBy::Staff(_) => write!(f, ", until {until}"),
                issuer @ VerifiedBy::Issuer(_) => write!(f, ", until {until}, on {issuer}"),
            }
        }
        RegistryChange::Terms { whom: TermsTarget::Tier(tier), terms } => {
            write!(f, "Give the {tier} tier {terms}")
        }
        RegistryChange::Terms { whom: TermsTarget::Agent(agent), terms } => write!(f, "Give {agent} {terms}"),
        RegistryChange::Unblock { agent } => write!(f, "Unblock {agent}"),
        RegistryChange::ReadOnly(false) => f.write_str("End read-only, and allow writes again"),
        RegistryChange::Reopened { fresh_limits: false } => f.write_str("Let agents sign in again"),
        RegistryChange::Reopened { fresh_limits: true } => {
            f.write_str("Let agents sign in again, with spending limits that start afresh")
        }
        // These never wait, so they need no wording of their own.
        RegistryChange::ReadOnly(true)
        | RegistryChange::Block { .. }
        | RegistryChange::Unverify { .. }
        | RegistryChange::Restored(_) => write!(f, "{change}"),
    }
}
