//! What a dispute needs to know of the operations that it is about.

use super::Operation;
use crate::dispute::{Dispute, DisputeError, DisputedOperations, MAX_OPERATIONS};

impl DisputedOperations {
    /// Collects the operations for one dispute. Fails if there are none or too many, or they are of several customers.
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
    /// A warning for the member of staff who typed the notice's time, if that is earlier than a disputed operation. A
    /// slip there changes who bears the loss.
    pub fn caution(&self, disputed: &[Operation]) -> Option<&'static str> {
        disputed.iter().any(|operation| self.notified < operation.created_at()).then_some(
            "That notice is earlier than a disputed operation, which puts the loss on the bank. If the time is wrong, \
             correct the dispute.",
        )
    }
}
