//! The states of an operation, and what the bank has said about one. This is plain data: [`crate::operation`] has the
//! moves between the states.

mod charged;
mod words;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::charged::ChargedAmounts;
pub(crate) use self::words::{Meaning, Words, plain_meaning};
use crate::Code;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationState {
    Proposed,
    Approved,
    Performing,
    Unknown,
    Performed(BankReceipt),
    Failed(FailureReason),
    Declined,
    Expired,
    Cancelled(FailureReason),
}

/// What the bank said when it accepted an operation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BankReceipt {
    pub result: Map<String, Value>,
    pub reference: Option<String>,
    pub first_status: Option<String>,
    /// The bank's latest word. A payment that it accepted may still be returned.
    pub bank_status: Option<String>,
    /// What `bank_status` means, where the catalog or the word itself says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settlement: Option<SettlementState>,
    /// What the bank says that a payment took. Read it through [`crate::operation::Payment::reported`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub charged: Option<ChargedAmounts>,
    /// How often the bank has changed its word since it accepted the operation.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub updates: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// How far an operation that the bank accepted has got, in the order of the stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SettlementState {
    Pending,
    Settled,
    Returned,
}

impl SettlementState {
    pub const ALL: [Self; 3] = [Self::Pending, Self::Settled, Self::Returned];
}

impl BankReceipt {
    /// Whether the money has come back, or in the end never left. Format 1 kept only the bank's word for that.
    pub fn is_returned(&self) -> bool {
        match self.settlement {
            Some(settlement) => settlement == SettlementState::Returned,
            None => self.bank_status.as_deref().is_some_and(|status| plain_meaning(status, true).is_some()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailureReason {
    pub code: Code,
    pub description: String,
}

/// A [`OperationState`] without its details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationStatus {
    Proposed,
    Approved,
    Performing,
    Unknown,
    Performed,
    Failed,
    Declined,
    Expired,
    Cancelled,
}

impl OperationStatus {
    pub const ALL: [Self; 9] = [
        Self::Proposed,
        Self::Approved,
        Self::Performing,
        Self::Unknown,
        Self::Performed,
        Self::Failed,
        Self::Declined,
        Self::Expired,
        Self::Cancelled,
    ];

    /// Whether the operation needs nothing more of the customer, but has no outcome yet.
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Approved | Self::Performing | Self::Unknown)
    }

    /// Whether the operation has ended without being performed.
    pub fn has_ended_unperformed(self) -> bool {
        matches!(self, Self::Failed | Self::Declined | Self::Expired | Self::Cancelled)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Proposed => "proposed",
            Self::Approved => "approved",
            Self::Performing => "performing",
            Self::Unknown => "unknown",
            Self::Performed => "performed",
            Self::Failed => "failed",
            Self::Declined => "declined",
            Self::Expired => "expired",
            Self::Cancelled => "cancelled",
        }
    }
}

impl OperationState {
    pub fn status(&self) -> OperationStatus {
        match self {
            Self::Proposed => OperationStatus::Proposed,
            Self::Approved => OperationStatus::Approved,
            Self::Performing => OperationStatus::Performing,
            Self::Unknown => OperationStatus::Unknown,
            Self::Performed(_) => OperationStatus::Performed,
            Self::Failed(_) => OperationStatus::Failed,
            Self::Declined => OperationStatus::Declined,
            Self::Expired => OperationStatus::Expired,
            Self::Cancelled(_) => OperationStatus::Cancelled,
        }
    }

    /// Whether a restore ended it. The store then cannot say that it was not performed.
    pub fn is_forgotten(&self) -> bool {
        matches!(self, Self::Cancelled(FailureReason { code: Code::OperationForgotten, .. }))
    }

    pub(crate) fn is_waiting(&self) -> bool {
        matches!(self, Self::Proposed | Self::Approved)
    }
}

/// Why the customer withdrew from everything that was still to happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Withdrawal {
    Disconnect,
    EndSignIn,
    LostPhone,
    EndMandate,
    KeyRemoved,
}
