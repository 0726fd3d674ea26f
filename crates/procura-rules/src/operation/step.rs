//! A change to an operation, together with the records of that change.

use super::Operation;
use crate::record::RecordEntry;

/// A change to an operation with the records of it. The store keeps both or neither.
#[derive(Clone, Debug)]
#[must_use]
pub struct OperationStep {
    /// The operation as it is after the change.
    pub(crate) operation: Operation,
    pub(crate) entries: Vec<RecordEntry>,
}

impl OperationStep {
    /// The operation as it is after the change.
    pub fn operation(&self) -> &Operation {
        &self.operation
    }

    /// The changed operation and its records, which must be committed together.
    pub fn into_parts(self) -> (Operation, Vec<RecordEntry>) {
        (self.operation, self.entries)
    }
}
