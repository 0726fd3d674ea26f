//! Disputes, legal holds, and what a package is asked to be about.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::operation::Operation;
use crate::regulation_e::Circumstances;
use crate::{CustomerId, DisputeId, GrantId, OperationId, PackageId};

pub const MAX_OPERATIONS: usize = 500;

/// While it is open, nothing of its customer's is erased.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dispute {
    pub id: DisputeId,
    pub customer: CustomerId,
    pub operations: BTreeSet<OperationId>,
    /// When the customer told the bank, which may be long before staff wrote it down.
    pub notified: Timestamp,
    pub circumstances: Circumstances,
    pub opened_at: Timestamp,
    pub closed_at: Option<Timestamp>,
}

/// Operations of one customer, and the grants that they are under.
#[derive(Clone, Debug)]
pub struct Chosen {
    pub customer: CustomerId,
    pub operations: BTreeSet<OperationId>,
    pub grants: BTreeSet<GrantId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DisputeError {
    #[error("Choose from 1 to {MAX_OPERATIONS} operations.")]
    Count,
    #[error("These are of more than one customer. Take each customer's apart.")]
    SeveralCustomers,
    #[error(
        "The notice cannot be in the future. Give the time at which the customer told the bank, and check its time zone."
    )]
    Future,
    #[error("The customer cannot have learned of it after they told the bank.")]
    LearnedLate,
}

impl Chosen {
    pub fn of(operations: &[Operation]) -> Result<Self, DisputeError> {
        let first =
            operations.first().filter(|_| operations.len() <= MAX_OPERATIONS).ok_or(DisputeError::Count)?;
        if operations.iter().any(|operation| operation.customer() != first.customer()) {
            return Err(DisputeError::SeveralCustomers);
        }
        Ok(Self {
            customer: first.customer().clone(),
            operations: operations.iter().map(|operation| operation.id().clone()).collect(),
            grants: operations.iter().map(|operation| operation.grant().clone()).collect(),
        })
    }
}

impl Dispute {
    /// Staff correct a dispute, or add to it, by opening another over all of its operations. Both stay on record.
    pub fn replaces(&self, earlier: &Self) -> bool {
        self.operations.is_superset(&earlier.operations)
    }

    /// For whoever typed the notice's time, since a slip there changes the finding.
    pub fn caution(&self, disputed: &[Operation]) -> Option<&'static str> {
        disputed.iter().any(|operation| self.notified < operation.created_at()).then_some(
            "That notice is earlier than a disputed operation, which puts the loss on the bank. If the time is wrong, \
             open the dispute again.",
        )
    }

    pub fn open(
        chosen: &Chosen,
        notified: Timestamp,
        circumstances: Circumstances,
        now: Timestamp,
    ) -> Result<Self, DisputeError> {
        if notified > now {
            return Err(DisputeError::Future);
        }
        if circumstances.learned.is_some_and(|learned| learned > notified) {
            return Err(DisputeError::LearnedLate);
        }
        let (customer, operations) = (chosen.customer.clone(), chosen.operations.clone());
        Ok(Self {
            id: DisputeId::random(),
            customer,
            operations,
            notified,
            circumstances,
            opened_at: now,
            closed_at: None,
        })
    }
}

/// Keeps all of a customer's records past their time, until it is released.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub customer: CustomerId,
    pub reason: String,
    pub since: Timestamp,
}

/// One making of a package. It is recorded in each chain that the package holds, so none can be cut short or left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Export {
    pub id: PackageId,
    pub subject: Subject,
    pub grants: BTreeSet<GrantId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Operations(BTreeSet<OperationId>),
    /// A PAP session, by its `sid`.
    Session(String),
    /// All that was done under the grant.
    Grant,
}
