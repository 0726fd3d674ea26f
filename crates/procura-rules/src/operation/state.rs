//! The states of an operation.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Code;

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
