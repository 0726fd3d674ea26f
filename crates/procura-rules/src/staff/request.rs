//! What staff can ask the gateway to do, and the role that each request needs.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{RegistryRequest, Role, SettledOutcome};
use crate::conversation::BankAnswer;
use crate::dispute::{Correction, DisputeOutcome};
use crate::{AccountId, CustomerId, DisputeId, OperationId, StaffRequestId};

/// A change that staff ask for. docs/reference/back-office.md describes each.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum StaffRequest {
    /// Ends every grant that a customer has given.
    DisconnectCustomer {
        /// The customer whose agents are disconnected.
        customer: CustomerId,
        /// Why, for the record.
        reason: String,
    },
    /// Ends every grant that shares an account, whichever customer gave it.
    DisconnectAccount {
        /// The account whose agents are disconnected.
        account: AccountId,
        /// Why, for the record.
        reason: String,
    },
    /// Removes a customer's signing keys, as when they have lost their phone.
    ResetKeys {
        /// The customer whose keys are removed.
        customer: CustomerId,
        /// Why, for the record.
        reason: String,
    },
    /// Enters an operation's outcome by hand, from the bank's own books.
    Settle {
        /// The operation to settle.
        operation: OperationId,
        /// Whether the bank carried it out.
        outcome: SettledOutcome,
        /// The bank's own id for what it did.
        reference: Option<String>,
        /// How staff know, for the record.
        reason: String,
    },
    /// Passes on news of an operation from one of the bank's systems, such as that a payment has settled.
    ReportStatus {
        /// The operation's id, which the bank's API got as its idempotency key. Without it, `reference` must be given.
        operation: Option<OperationId>,
        /// The bank's own id for it.
        reference: Option<String>,
        /// Its status, in the bank's own word.
        status: String,
    },
    /// Opens a dispute, or adds to the one that already covers these operations.
    OpenDispute {
        /// The operations that the customer disputes.
        #[serde(default)]
        operations: BTreeSet<OperationId>,
        /// When the customer gave notice to the bank. The default is now.
        notified: Option<Timestamp>,
        /// When the customer learned of the loss or theft.
        learned: Option<Timestamp>,
        /// When the bank sent the first statement that shows a disputed payment.
        statement_sent: Option<Date>,
        /// Whether the account is a business account.
        #[serde(default)]
        business_account: bool,
        /// Whether a disputed payment came within 30 days after the account's first deposit.
        #[serde(default)]
        new_account: bool,
    },
    /// Adds operations to a dispute.
    AddToDispute {
        /// The dispute to add to.
        dispute: DisputeId,
        /// The operations to add.
        #[serde(default)]
        operations: BTreeSet<OperationId>,
    },
    /// Corrects the facts of a dispute, or takes operations out of it.
    CorrectDispute(Correction),
    /// Records the provisional credit that the bank has given in a dispute. It moves no money.
    CreditDispute {
        /// The dispute that the credit is for.
        dispute: DisputeId,
        /// All that has been credited, as staff typed it.
        amount: String,
        /// The day of the credit. The default is today.
        date: Option<Date>,
    },
    /// Records what the bank has decided in a dispute.
    DecideDispute {
        /// The dispute that was decided.
        dispute: DisputeId,
        /// What the bank decided.
        outcome: DisputeOutcome,
        /// The day of the decision. The default is today.
        date: Option<Date>,
        /// Why, for the record.
        reason: String,
    },
    /// Opens a closed dispute again.
    ReopenDispute {
        /// The dispute to reopen.
        dispute: DisputeId,
        /// Why, for the record.
        reason: String,
    },
    /// Closes a dispute.
    CloseDispute {
        /// The dispute to close.
        dispute: DisputeId,
    },
    /// Places a legal hold, so that none of a customer's records are erased.
    Hold {
        /// The customer whose records are kept.
        customer: CustomerId,
        /// Why, for the record.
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
    /// Takes a turn in a conversation.
    Answer(Box<BankAnswer>),
    /// Enters the outcome of an application, from the bank's own books.
    SettleApplication {
        /// The application to settle.
        application: OperationId,
        /// Whether the bank carried it out.
        outcome: SettledOutcome,
        /// The applicant's id as a customer, if they have become one.
        customer: Option<CustomerId>,
        /// How staff know, for the record.
        reason: String,
    },
    /// Approves a waiting request as its second person, which carries it out.
    ApproveRequest {
        /// The request to approve.
        request: StaffRequestId,
    },
    /// Declines a waiting request as its second person.
    DeclineRequest {
        /// The request to decline.
        request: StaffRequestId,
        /// Why, for the record.
        reason: String,
    },
    /// Takes back one's own waiting request.
    WithdrawRequest {
        /// The request to take back.
        request: StaffRequestId,
    },
    /// Changes the agent registry.
    #[serde(skip)]
    Registry(RegistryRequest),
}

impl StaffRequest {
    /// The lowest role that may make this request.
    pub(super) fn role(&self) -> Role {
        match self {
            Self::Answer(_) => Role::Support,
            Self::DisconnectCustomer { .. }
            | Self::SettleApplication { .. }
            | Self::DisconnectAccount { .. }
            | Self::ResetKeys { .. }
            | Self::Settle { .. }
            | Self::ReportStatus { .. }
            | Self::OpenDispute { .. }
            | Self::AddToDispute { .. }
            | Self::CorrectDispute(_)
            | Self::CreditDispute { .. }
            | Self::DecideDispute { .. }
            | Self::ReopenDispute { .. }
            | Self::CloseDispute { .. }
            | Self::Hold { .. } => Role::Disputes,
            // The waiting request itself then asks for the role of its action.
            Self::ApproveRequest { .. } | Self::DeclineRequest { .. } | Self::WithdrawRequest { .. } => {
                Role::Disputes
            }
            Self::Release { .. } | Self::Erase { .. } | Self::Registry(_) => Role::Administrator,
        }
    }

    /// Parses a request from its name and the members of its JSON body. An error names the member that is
    /// wrong.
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
