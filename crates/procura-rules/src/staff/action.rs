//! What staff have done, as it is recorded.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Role;
use crate::{AccountId, CustomerId, DisputeId, OperationId, PackageId};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SettledOutcome {
    Performed,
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
