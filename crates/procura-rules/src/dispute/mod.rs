//! Disputes over a customer's operations, legal holds on their records, and exports of the evidence.

mod cases;
mod correction;
mod export;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::cases::{CustomerDisputes, DisputeCase};
pub use self::correction::{Correction, DateFact};
pub use self::export::{Export, PackageSubject};
use crate::regulation_e::Circumstances;
use crate::{CustomerId, DisputeId, GrantId, OperationId};

/// In one dispute or package. The Regulation E analysis takes no more.
pub const MAX_OPERATIONS: usize = 10_000;

/// A case that operations are added to. Each change is recorded whole, under the same id. While it is open, nothing
/// of its customer's is erased.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dispute {
    pub id: DisputeId,
    pub customer: CustomerId,
    pub operations: BTreeSet<OperationId>,
    /// When the customer first told the bank, which may be long before staff wrote it down.
    pub notified: Timestamp,
    pub circumstances: Circumstances,
    pub opened_at: Timestamp,
    pub closed_at: Option<Timestamp>,
    /// Its latest change. `None` while it is as it was opened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub amendment: Option<Amendment>,
    /// Other disputes that have become part of this one.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub absorbed: BTreeSet<DisputeId>,
    /// The grants of agents whose operations staff have all taken out again. Its notice no longer binds them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub released: BTreeSet<GrantId>,
    /// The notice that bound each grant until staff took its operations out. Their next dispute starts from it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub notice_before_removal: BTreeMap<GrantId, Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Amendment {
    /// The customer gave notice again, of the same operations or of more.
    Added,
    /// Staff changed it on purpose. Nothing else can make its notice later.
    Corrected { notified_before: Timestamp },
}

/// Operations of one customer, and the grants that they are under.
#[derive(Clone, Debug)]
pub struct DisputedOperations {
    pub customer: CustomerId,
    pub operations: BTreeSet<OperationId>,
    pub grants: BTreeSet<GrantId>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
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
    #[error("That changes nothing. Give each fact that is wrong, and leave the rest empty.")]
    NoChange,
    #[error("A date cannot be both given and cleared. Choose one.")]
    GivenAndCleared,
    #[error("An operation to take out is not in this dispute.")]
    NotInDispute,
    #[error("A dispute needs at least one operation. Add the right one before you take out the last.")]
    NothingLeft,
    #[error(
        "The notice of {0} already binds one of these operations, and nothing was changed. Add it to {0}. To make the \
         two disputes one, open a dispute over an operation of each."
    )]
    BoundByAnother(DisputeId),
}

impl Dispute {
    pub fn open(
        chosen: &DisputedOperations,
        notified: Timestamp,
        circumstances: Circumstances,
        now: Timestamp,
    ) -> Result<Self, DisputeError> {
        let dispute = Self {
            id: DisputeId::random(),
            customer: chosen.customer.clone(),
            operations: chosen.operations.clone(),
            notified,
            circumstances,
            opened_at: now,
            closed_at: None,
            amendment: None,
            absorbed: BTreeSet::new(),
            released: BTreeSet::new(),
            notice_before_removal: BTreeMap::new(),
        };
        dispute.check_times(now).map(|()| dispute)
    }

    /// Takes in a further notice, which opens it again if it was closed. The earliest notice stands.
    ///
    /// The dates that come with a notice are of the operations that it names. So they replace this dispute's only if
    /// it names them all, and otherwise the earlier of each stands. What it leaves empty stays as it was.
    pub fn with_notice(mut self, further: Self) -> Result<Self, DisputeError> {
        self.notified = self.notified.min(further.notified);
        let mut stated = further.circumstances;
        stated.learned = stated.learned.filter(|learned| *learned <= self.notified);
        if further.operations.is_superset(&self.operations) {
            self.circumstances = stated.or(&self.circumstances);
        } else {
            self.circumstances = stated.earliest(&self.circumstances);
        }
        self.operations.extend(further.operations);
        if self.operations.len() > MAX_OPERATIONS {
            return Err(DisputeError::Count);
        }
        self.drop_late_learning();
        Ok(Self { closed_at: None, amendment: Some(Amendment::Added), ..self })
    }

    fn check_times(&self, now: Timestamp) -> Result<(), DisputeError> {
        if self.notified > now {
            return Err(DisputeError::Future);
        }
        if self.circumstances.learned.is_some_and(|learned| learned > self.notified) {
            return Err(DisputeError::LearnedLate);
        }
        Ok(())
    }

    /// Once an earlier notice stands, a later time of learning no longer says when the customer first knew.
    fn drop_late_learning(&mut self) {
        self.circumstances.learned = self.circumstances.learned.filter(|learned| *learned <= self.notified);
    }
}

impl Circumstances {
    /// These, and from `earlier` whatever these leave empty.
    fn or(&self, earlier: &Self) -> Self {
        Self {
            learned: self.learned.or(earlier.learned),
            statement_sent: self.statement_sent.or(earlier.statement_sent),
            business_account: self.business_account || earlier.business_account,
            new_account: self.new_account || earlier.new_account,
        }
    }

    /// The circumstances of two sets of operations, taken as one series.
    fn earliest(&self, other: &Self) -> Self {
        Self {
            learned: self.learned.into_iter().chain(other.learned).min(),
            statement_sent: self.statement_sent.into_iter().chain(other.statement_sent).min(),
            ..self.or(other)
        }
    }
}

/// Keeps all of a customer's records past their time, until it is released.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LegalHold {
    pub customer: CustomerId,
    pub reason: String,
    pub since: Timestamp,
}
