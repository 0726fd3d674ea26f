//! Work for the bank that a decision has allowed, and that still has to be recorded.

use crate::record::RecordEntry;

/// Work for the bank, with the record that must be committed before it. The store turns it into a permit.
#[derive(Debug)]
#[must_use]
pub struct Cleared<W> {
    /// Both are boxed, since each future that a value passes through keeps room for it.
    entry: Box<RecordEntry>,
    work: Box<W>,
}

impl<W> Cleared<W> {
    pub(crate) fn new(entry: RecordEntry, work: W) -> Self {
        Self { entry: Box::new(entry), work: Box::new(work) }
    }

    pub fn entry(&self) -> &RecordEntry {
        &self.entry
    }

    pub fn into_parts(self) -> (RecordEntry, W) {
        (*self.entry, *self.work)
    }
}
