//! What a dispute needs to know of the operations that it is about.

use super::Operation;
use crate::dispute::{Dispute, DisputeError, DisputedOperations, MAX_OPERATIONS};

impl DisputedOperations {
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
    /// For whoever typed the notice's time, since a slip there changes the finding.
    pub fn caution(&self, disputed: &[Operation]) -> Option<&'static str> {
        disputed.iter().any(|operation| self.notified < operation.created_at()).then_some(
            "That notice is earlier than a disputed operation, which puts the loss on the bank. If the time is wrong, \
             correct the dispute.",
        )
    }
}
