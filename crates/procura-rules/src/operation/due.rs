//! How recovery divides its work among the operations that are due.

use crate::{CustomerId, OperationId};

/// An operation that recovery must look at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DueOperation {
    /// The id of the operation that is due.
    pub operation: OperationId,
    /// The customer whose lock must be held to change it.
    pub customer: CustomerId,
}

/// A group of due operations. Recovery works on each group separately, so that a backlog in one holds up no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecoveryLane {
    /// Operations to expire or to send for the first time, longest due first.
    Unsent,
    /// Operations of unknown outcome, the latest first, since somebody is most likely waiting for these.
    LatestSent,
    /// Operations of unknown outcome, longest due first, so that each gets its turn.
    LongestDue,
}

impl RecoveryLane {
    /// Every group, in the order in which recovery reads them.
    pub const ALL: [Self; 3] = [Self::Unsent, Self::LatestSent, Self::LongestDue];
}
