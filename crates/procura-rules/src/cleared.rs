//! Work for the bank that a decision has allowed, and that still has to be recorded.

use crate::record::RecordEntry;

/// Work for the bank that a decision has allowed, with the record that must be committed before it. Only this crate can
/// make one, and only the store can turn it into a permit.
#[derive(Debug)]
#[must_use]
pub struct Cleared<W> {
    /// Both are boxed, so that the enums and futures which hold a `Cleared` stay small.
    entry: Box<RecordEntry>,
    work: Box<W>,
}

impl<W> Cleared<W> {
    pub(crate) fn new(entry: RecordEntry, work: W) -> Self {
        Self { entry: Box::new(entry), work: Box::new(work) }
    }

    /// The record that must be committed first.
    pub fn entry(&self) -> &RecordEntry {
        &self.entry
    }

    /// The record and the work, for the store to commit the one before it releases the other.
    pub fn into_parts(self) -> (RecordEntry, W) {
        (*self.entry, *self.work)
    }
}
