//! The states of an operation, and what the bank has said about one. This is plain data: [`crate::operation`] has the
//! moves between the states.

mod charged;
mod words;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::charged::ChargedAmounts;
pub(crate) use self::words::{Meaning, StatusWords, likely_meaning, plain_meaning};
use crate::{Code, Refusal};

/// How far an operation has got, with the bank's receipt or the reason for its end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationState {
    /// The operation waits for an approval or an identity proof.
    Proposed,
    /// The operation has all that it needs, and has not been sent yet.
    Approved,
    /// The first attempt is on its way to the bank.
    Performing,
    /// The operation was sent, and the bank has not said what became of it.
    Unknown,
    /// The bank accepted the operation or, for a mandate, the customer signed it.
    Performed(BankReceipt),
    /// The bank refused the operation, or it was no longer allowed when its turn came.
    Failed(FailureReason),
    /// The customer said no.
    Declined,
    /// The operation was not approved and sent before its revision ran out.
    Expired,
    /// The operation was withdrawn while it waited, for example by a disconnect.
    Cancelled(FailureReason),
}

/// What the bank said when it accepted an operation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BankReceipt {
    /// The part of the bank's reply that the agent is shown, in the shape that the catalog gives it.
    pub result: Map<String, Value>,
    /// The bank's own id for the operation.
    pub reference: Option<String>,
    /// The status that the bank gave when it accepted the operation.
    pub first_status: Option<String>,
    /// The latest status that the bank has given. A payment that it accepted may still be returned.
    pub bank_status: Option<String>,
    /// What `bank_status` means, where the catalog or the word itself says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settlement: Option<SettlementState>,
    /// What the bank says that a payment took. Read it through [`crate::operation::Payment::reported`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub charged: Option<ChargedAmounts>,
    /// How often the status or the figures have changed since the bank accepted the operation.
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
    /// The bank has yet to finish it.
    Pending,
    /// The money has arrived.
    Settled,
    /// The money left, and has come back.
    Returned,
}

impl SettlementState {
    /// Every stage, for the schemas that list them.
    pub const ALL: [Self; 3] = [Self::Pending, Self::Settled, Self::Returned];

    /// The stage as it is written in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Settled => "settled",
            Self::Returned => "returned",
        }
    }
}

impl BankReceipt {
    /// Whether the money has come back, or in the end never left. Format 1 kept only the bank's word for that.
    pub fn is_returned(&self) -> bool {
        match self.settlement {
            Some(settlement) => settlement == SettlementState::Returned,
            None => self.bank_status.as_deref().is_some_and(|status| plain_meaning(status, true).is_some()),
        }
    }

    /// Whether this receipt of a scheduled payment, coming after `before`, says that no more will be paid. A catalog
    /// may call a schedule settled as soon as it is set up, so only a move from pending counts, or the bank's no.
    pub fn ends_schedule(&self, before: Option<&Self>) -> bool {
        let is_settled = |receipt: &Self| receipt.settlement == Some(SettlementState::Settled);
        let is_stopped = |receipt: &Self| is_settled(receipt) && receipt.is_plain_no_or_blank();
        before.is_some_and(|before| {
            is_settled(self) && before.settlement == Some(SettlementState::Pending)
                || is_stopped(self) && !is_stopped(before)
        })
    }

    /// Whether its status, if it has one, is a plain no. A status that the catalog does not declare is not kept.
    pub(crate) fn is_plain_no_or_blank(&self) -> bool {
        self.bank_status.as_deref().is_none_or(|status| plain_meaning(status, true) == Some(Meaning::Failed))
    }
}

/// Why an operation failed or was cancelled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailureReason {
    /// The code of the refusal that the agent gets.
    pub code: Code,
    /// What happened, in a sentence that quotes neither the agent nor the bank's API.
    pub description: String,
    /// The spending limit that a payment would have passed, in words for the customer. The agent is not sent these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
}

impl FailureReason {
    pub(crate) fn new(code: Code, description: &str) -> Self {
        Self { code, description: description.to_owned(), limit: None }
    }

    pub(crate) fn of(refusal: &Refusal) -> Self {
        Self { limit: refusal.limit().map(str::to_owned), ..Self::new(refusal.code(), refusal.description()) }
    }

    /// The reason, as the customer's pages give it.
    pub fn plainly(&self) -> String {
        match &self.limit {
            Some(limit) => format!("It is over {limit}."),
            None if self.code == Code::BankRefused => self.description.clone(),
            None => self.code.plainly().to_owned(),
        }
    }
}

/// An [`OperationState`] without its details, as agents are told it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationStatus {
    /// The operation waits for an approval or an identity proof.
    Proposed,
    /// The operation is approved, and has not been sent yet.
    Approved,
    /// The first attempt is on its way to the bank.
    Performing,
    /// The operation was sent, and may or may not have been performed.
    Unknown,
    /// The bank accepted the operation or, for a mandate, the customer signed it.
    Performed,
    /// The bank refused the operation, or it was no longer allowed.
    Failed,
    /// The customer said no.
    Declined,
    /// The operation was not approved and sent in time.
    Expired,
    /// The operation was withdrawn while it waited.
    Cancelled,
}

impl OperationStatus {
    /// Every status, for the schemas that list them.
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

    /// The status as it is written in JSON.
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
    /// The state without its details.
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

    /// Whether a restore from a backup cancelled the operation. The store then cannot say that it was not performed.
    pub fn is_forgotten(&self) -> bool {
        matches!(self, Self::Cancelled(FailureReason { code: Code::OperationForgotten, .. }))
    }

    /// The bank's receipt, if the operation is performed.
    pub fn bank_receipt(&self) -> Option<&BankReceipt> {
        if let Self::Performed(receipt) = self { Some(receipt) } else { None }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        matches!(self, Self::Proposed | Self::Approved)
    }
}

/// Why a customer's waiting operations were cancelled, and their mandates ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Withdrawal {
    /// The agent was disconnected.
    Disconnect,
    /// The customer ended one of the agent's sign-ins.
    EndSignIn,
    /// All of the customer's keys were removed.
    LostPhone,
    /// The customer ended one mandate.
    EndMandate,
    /// The key that gave the approval was removed.
    KeyRemoved,
    /// The agent took back its request, or ended its mandate.
    ByAgent,
}
