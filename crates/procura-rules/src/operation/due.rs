//! How recovery shares its attention among the operations that are due.

use crate::{CustomerId, OperationId};

/// An operation that recovery must look at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DueOperation {
    pub operation: OperationId,
    pub customer: CustomerId,
}

/// Each lane has places of its own, so that a backlog in one holds up no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecoveryLane {
    /// Those to expire or to send for the first time, longest due first.
    Unsent,
    /// Those of unknown outcome, the latest first, since somebody is most likely waiting for these.
    LatestSent,
    /// The same ones, longest due first, so that each gets its turn.
    LongestDue,
}

impl RecoveryLane {
    pub const ALL: [Self; 3] = [Self::Unsent, Self::LatestSent, Self::LongestDue];
}
