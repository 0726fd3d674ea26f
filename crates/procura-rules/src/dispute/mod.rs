//! Disputes over a customer's operations, legal holds on their records, and exports of the evidence.

mod cases;
mod correction;
mod export;
mod progress;
mod report;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::cases::{CustomerDisputes, DisputeCase};
pub use self::correction::{Correction, DateFact};
pub use self::export::{Export, PackageSubject};
pub use self::progress::{DisputeDecision, DisputeOutcome, DisputeStep, OpenTask, ProvisionalCredit};
pub use self::report::{CustomerReport, MAX_REPORT_CHARS};
use crate::regulation_e::Circumstances;
use crate::{CustomerId, DisputeId, GrantId, OperationId};

/// The most operations in one dispute or evidence package. The Regulation E analysis accepts no more.
pub const MAX_OPERATIONS: usize = 10_000;

/// A case that is opened when a customer says that operations were not authorized. Each change is recorded
/// as a whole new version with the same id. While a dispute is open, none of its customer's records are
/// erased.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dispute {
    /// The dispute's id.
    pub id: DisputeId,
    /// The customer whose operations are disputed.
    pub customer: CustomerId,
    /// The disputed operations.
    pub operations: BTreeSet<OperationId>,
    /// When the customer first told the bank, which may be long before staff wrote it down.
    pub notified: Timestamp,
    /// The notices that the customer gave on their own pages, the oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reports: Vec<CustomerReport>,
    /// The facts that Regulation E needs and that only staff know.
    pub circumstances: Circumstances,
    /// When staff opened the dispute.
    pub opened_at: Timestamp,
    /// When staff closed the dispute, unless it is open.
    pub closed_at: Option<Timestamp>,
    /// What the bank has credited while it investigates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provisional_credit: Option<ProvisionalCredit>,
    /// The first credit, if a later one has been given for operations that were added after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_credit: Option<ProvisionalCredit>,
    /// The operations that were added after the bank had credited or decided, and that no credit covers.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub uncredited: BTreeSet<OperationId>,
    /// When the customer reported a further payment, after the bank had credited or decided. That is a notice of error
    /// with deadlines of its own (12 CFR 1005.11(c)), though the first notice still decides who bears the loss.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub further_notice: Option<Timestamp>,
    /// What the bank had decided about each operation before a notice of other ones opened the dispute again.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub earlier_decisions: BTreeMap<OperationId, DisputeDecision>,
    /// The operations whose earlier decision the bank may have yet to act on and to tell the customer of, since the
    /// dispute had not been closed. The next step that staff record says that they have.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unanswered: BTreeSet<OperationId>,
    /// What the bank has decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<DisputeDecision>,
    /// The kind of the latest change. It is `None` if nothing has been added or corrected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub amendment: Option<Amendment>,
    /// Other disputes that have become part of this one.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub absorbed: BTreeSet<DisputeId>,
    /// The grants of agents whose operations staff have all taken out of the dispute again. The dispute's
    /// notice no longer ends the authority under those grants.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub released: BTreeSet<GrantId>,
    /// For each grant whose operations staff took out, the time of the notice that applied to it until then.
    /// A later dispute over that grant starts from this time.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub notice_before_removal: BTreeMap<GrantId, Timestamp>,
}

/// How a dispute was last changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Amendment {
    /// The customer gave notice again, of the same operations or of more.
    Added,
    /// Staff corrected the dispute. Only a correction can make the time of notice later.
    Corrected {
        /// The time of notice before the correction.
        notified_before: Timestamp,
    },
    /// Staff recorded a step in the bank's work on the dispute.
    Progressed(DisputeStep),
}

/// The operations that staff have chosen for a dispute, all of one customer.
#[derive(Clone, Debug)]
pub struct DisputedOperations {
    /// The customer whose operations they are.
    pub customer: CustomerId,
    /// The chosen operations.
    pub operations: BTreeSet<OperationId>,
    /// The grants that the operations are under.
    pub grants: BTreeSet<GrantId>,
}

/// Why a dispute cannot be opened or changed. The text is for staff.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DisputeError {
    /// There are no operations, or more than [`MAX_OPERATIONS`].
    #[error("Choose from 1 to {MAX_OPERATIONS} operations.")]
    Count,
    /// The operations belong to more than one customer.
    #[error("These are of more than one customer. Take each customer's apart.")]
    SeveralCustomers,
    #[error(
        "The notice cannot be in the future. Give the time at which the customer told the bank, and check its time zone."
    )]
    /// The time of notice is in the future.
    Future,
    /// The customer is said to have learned of the problem after they gave notice of it.
    #[error("The customer cannot have learned of it after they told the bank.")]
    LearnedLate,
    /// The date of this fact is after today.
    #[error("The date of {0} cannot be in the future.")]
    DayToCome(&'static str),
    /// The date of this fact is before any that could be meant.
    #[error("The date of {0} is before the year 2000. Check its year.")]
    LongAgo(&'static str),
    /// The bank is said to have taken this step before it had notice.
    #[error("The date of {0} cannot be before the customer's notice. Correct one of the two.")]
    BeforeNotice(&'static str),
    /// The bank is said to have credited the account for now after it had decided.
    #[error("The provisional credit cannot be later than the decision. Correct one of the two.")]
    CreditAfterDecision,
    /// A credit or a decision is for a closed dispute.
    #[error("This dispute is closed. Reopen it first.")]
    Closed,
    /// An open dispute is to be reopened.
    #[error("This dispute is open already.")]
    StillOpen,
    /// A correction puts the notice after one that the gateway recorded itself.
    #[error(
        "The customer reported one of these payments on their own page before that, so the notice cannot be later."
    )]
    AfterReport,
    /// A correction would leave the dispute as it is.
    #[error("That changes nothing. Give each fact that is wrong, and leave the rest empty.")]
    NoChange,
    /// A correction both sets and clears the same date.
    #[error("A date cannot be both given and cleared. Choose one.")]
    GivenAndCleared,
    /// A correction removes an operation that the dispute does not have.
    #[error("An operation to take out is not in this dispute.")]
    NotInDispute,
    /// A correction removes a payment that the customer reported on their own page.
    #[error(
        "The customer reported that payment themselves, so it stays in the dispute. Record an outcome instead."
    )]
    Reported,
    /// A correction would remove every operation.
    #[error("A dispute needs at least one operation. Add the right one before you take out the last.")]
    NothingLeft,
    #[error(
        "The notice of {0} already binds one of these operations, and nothing was changed. Add it to {0}. To make the \
         two disputes one, open a dispute over an operation of each."
    )]
    /// The notice in this other dispute already applies to one of the operations.
    BoundByAnother(DisputeId),
}

impl Dispute {
    /// Opens a dispute over the `chosen` operations. Fails if the notice is in the future, or if it came
    /// before the customer learned of the problem.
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
            reports: Vec::new(),
            circumstances,
            opened_at: now,
            closed_at: None,
            provisional_credit: None,
            first_credit: None,
            uncredited: BTreeSet::new(),
            further_notice: None,
            earlier_decisions: BTreeMap::new(),
            unanswered: BTreeSet::new(),
            decision: None,
            amendment: None,
            absorbed: BTreeSet::new(),
            released: BTreeSet::new(),
            notice_before_removal: BTreeMap::new(),
        };
        dispute.check_times(now).map(|()| dispute)
    }

    /// Adds a `further` notice from the customer, which reopens the dispute if it was closed. The earliest
    /// time of notice is kept. A decision stands for the operations that this notice does not name.
    ///
    /// The dates in the further notice concern only the operations that it names. So they replace this
    /// dispute's dates only if it names all of this dispute's operations, and otherwise the earlier of each
    /// pair is kept. A date that it leaves empty stays as it was.
    pub fn with_notice(mut self, mut further: Self) -> Result<Self, DisputeError> {
        self.keep_work_done(&further);
        self.notified = self.notified.min(further.notified);
        further.circumstances.learned =
            further.circumstances.learned.filter(|learned| *learned <= self.notified);
        self.circumstances = self.circumstances_with(&further);
        if further.operations.is_superset(&self.operations) {
            self.circumstances.take_dates_of(&further.circumstances);
        }
        self.operations.extend(further.operations);
        self.reports.extend(further.reports);
        if self.operations.len() > MAX_OPERATIONS {
            return Err(DisputeError::Count);
        }
        self.drop_late_learning();
        Ok(Self { closed_at: None, amendment: Some(Amendment::Added), ..self })
    }

    /// The circumstances of this dispute's operations and `other`'s together, with the earlier of each date. A business
    /// or a new account takes rights from the customer, so each holds only if it was stated of every operation.
    fn circumstances_with(&self, other: &Self) -> Circumstances {
        let (ours, theirs) = (&self.circumstances, &other.circumstances);
        let holds_for_all = |of_ours: bool, of_theirs: bool| match (of_ours, of_theirs) {
            (true, true) => true,
            (true, false) => self.operations.is_superset(&other.operations),
            (false, true) => other.operations.is_superset(&self.operations),
            (false, false) => false,
        };
        Circumstances {
            learned: ours.learned.into_iter().chain(theirs.learned).min(),
            statement_sent: ours.statement_sent.into_iter().chain(theirs.statement_sent).min(),
            business_account: holds_for_all(ours.business_account, theirs.business_account),
            new_account: holds_for_all(ours.new_account, theirs.new_account),
        }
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

    /// Forgets when the customer learned of the problem if that is after the notice. It can be, once an
    /// earlier notice has been merged in, and it then cannot be when they first knew.
    fn drop_late_learning(&mut self) {
        self.circumstances.learned = self.circumstances.learned.filter(|learned| *learned <= self.notified);
    }
}

impl Circumstances {
    /// Replaces each date that `later` gives.
    fn take_dates_of(&mut self, later: &Self) {
        self.learned = later.learned.or(self.learned);
        self.statement_sent = later.statement_sent.or(self.statement_sent);
    }
}

/// An order from staff to keep all of a customer's records past their retention period, until staff release
/// it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LegalHold {
    /// The customer whose records are kept.
    pub customer: CustomerId,
    /// Why staff placed the hold.
    pub reason: String,
    /// When staff placed the hold.
    pub since: Timestamp,
}
