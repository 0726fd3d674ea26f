//! The proof that a call was recorded before it goes to the bank.

use procura_rules::record::RecordEntry;

/// Leave to do one piece of work at the bank. Its record is on disk. It is boxed for the reason that [`procura_rules::Cleared`] is.
#[derive(Debug)]
#[must_use]
pub struct Permit<W>(pub(crate) Box<(RecordEntry, W)>);

impl<W> Permit<W> {
    /// The work, and the record that it was admitted under.
    pub fn into_parts(self) -> (RecordEntry, W) {
        *self.0
    }
}
