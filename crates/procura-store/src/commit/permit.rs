//! The proof that a call was recorded before it goes to the bank.

use procura_rules::record::RecordEntry;

/// Proof that this call's record is on disk. The bank's client takes nothing else, so an unrecorded call does not
/// compile. `W` is the work that was admitted. The contents are boxed to keep the futures that hold a permit small.
#[derive(Debug)]
#[must_use]
pub struct Permit<W>(pub(crate) Box<(RecordEntry, W)>);

impl<W> Permit<W> {
    /// The work, and the record that it was admitted under.
    pub fn into_parts(self) -> (RecordEntry, W) {
        *self.0
    }
}
