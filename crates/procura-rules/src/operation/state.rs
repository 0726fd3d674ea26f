//! The states of an operation.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Charged;
use crate::Code;
use crate::bank::plain_meaning;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Proposed,
    Approved,
    Performing,
    Unknown,
    Performed(Receipt),
    Failed(Reason),
    Declined,
    Expired,
    Cancelled(Reason),
}

/// What the bank said when it accepted an operation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub result: Map<String, Value>,
    pub reference: Option<String>,
    pub first_status: Option<String>,
    /// The bank's latest word. A payment that it accepted may still be returned.
    pub bank_status: Option<String>,
    /// What `bank_status` means, where the catalog or the word itself says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settlement: Option<SettlementState>,
    /// What the bank says that a payment took. Read it through [`super::Payment::reported`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub charged: Option<Charged>,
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

impl Receipt {
    /// Whether the money has come back, or in the end never left. Format 1 kept only the bank's word for that.
    pub fn is_returned(&self) -> bool {
        match self.settlement {
            Some(settlement) => settlement == SettlementState::Returned,
            None => self.bank_status.as_deref().is_some_and(|status| plain_meaning(status, true).is_some()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    pub code: Code,
    pub description: String,
}

/// A [`State`] without its details.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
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

impl Status {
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

    /// Those of an operation that needs nothing more of the customer, but has no outcome yet.
    pub const UNDER_WAY: [Self; 3] = [Self::Approved, Self::Performing, Self::Unknown];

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

impl State {
    pub fn status(&self) -> Status {
        match self {
            Self::Proposed => Status::Proposed,
            Self::Approved => Status::Approved,
            Self::Performing => Status::Performing,
            Self::Unknown => Status::Unknown,
            Self::Performed(_) => Status::Performed,
            Self::Failed(_) => Status::Failed,
            Self::Declined => Status::Declined,
            Self::Expired => Status::Expired,
            Self::Cancelled(_) => Status::Cancelled,
        }
    }

    /// Whether a restore ended it. The store then cannot say that it was not performed.
    pub fn is_forgotten(&self) -> bool {
        matches!(self, Self::Cancelled(Reason { code: Code::OperationForgotten, .. }))
    }

    pub(super) fn is_waiting(&self) -> bool {
        matches!(self, Self::Proposed | Self::Approved)
    }
}
