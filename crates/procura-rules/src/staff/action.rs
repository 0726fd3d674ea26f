//! What staff have done, as it is recorded.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AnsweredRequest, GuardedChange, Role};
use crate::dispute::DisputeStep;
use crate::{AccountId, ConversationId, CustomerId, DisputeId, OperationId, PackageId, StaffRequestId};

/// Something that staff did. It is recorded in the staff's own chain of records, which is the only one that
/// names them, and which no evidence package includes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StaffAction {
    /// They logged in to the back office with this role.
    SignedIn(Role),
    /// They ended every grant of a customer.
    DisconnectedCustomer {
        /// The customer whose agents were disconnected.
        customer: CustomerId,
        /// The reason that they gave.
        reason: String,
    },
    /// They ended every grant that shared an account.
    DisconnectedAccount {
        /// The account whose agents were disconnected.
        account: AccountId,
        /// The customers who had given those grants.
        customers: Vec<CustomerId>,
        /// The reason that they gave.
        reason: String,
    },
    /// They removed a customer's signing keys.
    ResetKeys {
        /// The customer whose keys were removed.
        customer: CustomerId,
        /// The reason that they gave.
        reason: String,
    },
    /// They entered an operation's outcome by hand.
    Settled {
        /// The operation that was settled.
        operation: OperationId,
        /// The customer whose operation it is.
        customer: CustomerId,
        /// The outcome that they entered.
        outcome: SettledOutcome,
        /// The reason that they gave.
        reason: String,
    },
    /// They replaced the outcome that an operation already had.
    CorrectedOutcome {
        /// The operation that was corrected.
        operation: OperationId,
        /// The customer whose operation it is.
        customer: CustomerId,
        /// The new outcome.
        outcome: SettledOutcome,
        /// The reason that they gave.
        reason: String,
    },
    /// They passed on a status from the bank's systems, which changed an operation.
    ReportedStatus {
        /// The operation that changed.
        operation: OperationId,
        /// The customer whose operation it is.
        customer: CustomerId,
        /// The status, in the bank's own word.
        status: String,
    },
    /// They opened a dispute.
    OpenedDispute {
        /// The new dispute.
        dispute: DisputeId,
        /// The customer whose dispute it is.
        customer: CustomerId,
    },
    /// They added operations or a further notice to a dispute.
    AddedToDispute {
        /// The dispute that was added to.
        dispute: DisputeId,
        /// The customer whose dispute it is.
        customer: CustomerId,
    },
    /// They corrected a dispute.
    CorrectedDispute {
        /// The dispute that was corrected.
        dispute: DisputeId,
        /// The customer whose dispute it is.
        customer: CustomerId,
        /// The reason that they gave.
        reason: String,
    },
    /// They recorded a credit or a decision in a dispute, or reopened it.
    ProgressedDispute {
        /// The dispute that they worked on.
        dispute: DisputeId,
        /// The customer whose dispute it is.
        customer: CustomerId,
        /// What they recorded.
        step: DisputeStep,
        /// The reason that they gave, if the step takes one.
        reason: Option<String>,
    },
    /// They closed a dispute.
    ClosedDispute {
        /// The dispute that was closed.
        dispute: DisputeId,
        /// The customer whose dispute it is.
        customer: CustomerId,
    },
    /// They exported an evidence package.
    Exported {
        /// The package's id.
        package: PackageId,
        /// The customer whose records the package holds.
        customer: CustomerId,
    },
    /// They looked at a customer's records.
    Viewed {
        /// The customer whose records were shown.
        customer: CustomerId,
    },
    /// A member of staff took a turn in a conversation.
    Answered {
        /// The conversation.
        conversation: ConversationId,
        /// The customer whose account it had used.
        customer: Option<CustomerId>,
    },
    /// They entered an application's outcome.
    SettledApplication {
        /// The application that was settled.
        application: OperationId,
        /// The outcome that they entered.
        outcome: SettledOutcome,
        /// The customer whom they said that the applicant is.
        customer: Option<CustomerId>,
        /// The reason that they gave.
        reason: String,
    },
    /// They looked at an application, with the applicant's name.
    ViewedApplication {
        /// The application that was shown.
        application: OperationId,
    },
    /// They exported the evidence package of an application.
    ExportedApplication {
        /// The package's id.
        package: PackageId,
        /// The application whose records the package holds.
        application: OperationId,
    },
    /// They erased records of one customer.
    Erased {
        /// The customer whose records were erased.
        customer: CustomerId,
        /// How many records were erased.
        records: u64,
    },
    /// Records whose retention period had passed were erased, for all customers.
    Pruned {
        /// How many records were erased.
        records: u64,
    },
    /// They restored the store, which disconnected every agent and removed every customer's keys.
    Restored,
    /// They confirmed that a failover of the database had lost nothing.
    ConfirmedFailover,
    /// They asked for a change that needs a second person.
    AskedForSecondPerson {
        /// The request's id.
        request: StaffRequestId,
        /// What they asked for.
        change: Box<GuardedChange>,
        /// The reason that they gave.
        reason: String,
        /// When the request lapses if nobody answers it, of which there is no further record.
        lapses_at: Timestamp,
    },
    /// They approved, declined or withdrew such a request.
    AnsweredRequest(Box<AnsweredRequest>),
}

impl StaffAction {
    /// The customers whom this action concerns. A legal hold or an open dispute of any of them keeps its
    /// record from being erased.
    pub fn customers(&self) -> &[CustomerId] {
        match self {
            Self::SignedIn(_) | Self::Pruned { .. } | Self::Restored | Self::ConfirmedFailover => &[],
            Self::ViewedApplication { .. } | Self::ExportedApplication { .. } => &[],
            Self::Answered { customer, .. } | Self::SettledApplication { customer, .. } => {
                customer.as_slice()
            }
            Self::DisconnectedAccount { customers, .. } => customers,
            Self::AskedForSecondPerson { change, .. } => change.customer().map_or(&[], std::slice::from_ref),
            Self::AnsweredRequest(answered) => answered.change.customer().map_or(&[], std::slice::from_ref),
            Self::DisconnectedCustomer { customer, .. }
            | Self::ResetKeys { customer, .. }
            | Self::Settled { customer, .. }
            | Self::CorrectedOutcome { customer, .. }
            | Self::ReportedStatus { customer, .. }
            | Self::OpenedDispute { customer, .. }
            | Self::AddedToDispute { customer, .. }
            | Self::CorrectedDispute { customer, .. }
            | Self::ProgressedDispute { customer, .. }
            | Self::Viewed { customer }
            | Self::ClosedDispute { customer, .. }
            | Self::Exported { customer, .. }
            | Self::Erased { customer, .. } => std::slice::from_ref(customer),
        }
    }

    /// Whether this action changed an agent's authority, a dispute or an outcome. Only its record says who
    /// made that change, so the record is kept for as long as those of approvals.
    pub(crate) fn is_lasting(&self) -> bool {
        !matches!(
            self,
            Self::SignedIn(_)
                | Self::Viewed { .. }
                | Self::Answered { .. }
                | Self::ViewedApplication { .. }
                | Self::ExportedApplication { .. }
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
            Self::ReportedStatus { operation, status, .. } => {
                write!(f, "{operation} was reported as “{status}”")
            }
            Self::AddedToDispute { dispute, customer } => write!(f, "{dispute} of {customer} was added to"),
            Self::CorrectedDispute { dispute, reason, .. } => write!(f, "{dispute} was corrected ({reason})"),
            Self::ProgressedDispute { dispute, step, reason, .. } => {
                write!(f, "{dispute} {step}")?;
                reason.iter().try_for_each(|reason| write!(f, " ({reason})"))
            }
            Self::Viewed { customer } => write!(f, "Records of {customer} were looked at"),
            Self::Answered { conversation, .. } => write!(f, "{conversation} was answered"),
            Self::SettledApplication { application, outcome, customer, reason } => {
                let whose = customer.as_ref().map(|id| format!(" of {id}")).unwrap_or_default();
                write!(f, "The application {application}{whose} was settled as {outcome} ({reason})")
            }
            Self::ViewedApplication { application } => {
                write!(f, "The application {application} was looked at")
            }
            Self::ExportedApplication { package, application } => {
                write!(f, "The application {application} was exported as {package}")
            }
            Self::Pruned { records } => write!(f, "{records} records whose time had passed were erased"),
            Self::AskedForSecondPerson { request, change, reason, .. } => {
                write!(f, "{change}: {request} was put to a second person ({reason})")
            }
            Self::AnsweredRequest(answered) => answered.fmt(f),
            Self::ConfirmedFailover => {
                f.write_str("A failover of the database was confirmed to have lost nothing")
            }
            Self::Restored => {
                f.write_str("The store was restored, every agent was disconnected, and every key was removed")
            }
        }
    }
}

/// The outcome that staff enter by hand for an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SettledOutcome {
    /// The bank carried the operation out.
    Performed,
    /// The bank did not carry the operation out.
    Failed,
}

impl fmt::Display for SettledOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Performed => "performed",
            Self::Failed => "failed",
        })
    }
}
