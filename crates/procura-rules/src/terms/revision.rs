//! A revision: the exact terms that the bank offers and the customer signs.

use jiff::Timestamp;
use procura_formats::Digest;
use serde::{Deserialize, Serialize};

use super::{RevisionClaims, TermLine, Terms};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// Counts from 1.
    pub number: u32,
    pub terms: Terms,
    /// The lines of the revision before that no longer hold. `None` if the terms are as they were.
    pub replaced: Option<Vec<TermLine>>,
    pub expires_at: Timestamp,
    pub(crate) jws: String,
    /// SHA-256 of the bank's JWS: the passkey's challenge.
    pub hash: Digest,
}

impl Revision {
    /// Whether it is the one whose JWS has this hash, term for term.
    pub fn is(&self, hash: Digest) -> bool {
        let Some(signed) = RevisionClaims::recorded(&self.jws) else { return false };
        self.hash == hash
            && Digest::of(&self.jws) == hash
            && signed.summary == self.terms.summary
            && signed.terms == self.terms.values
            && signed.shown == self.terms.lines
            && signed.payment == self.terms.payment
            && signed.mandate == self.terms.mandate
            && signed.exp == self.expires_at.as_second()
    }

    /// What a line said in the revision before, if that was something else.
    pub fn was(&self, line: &TermLine) -> Option<&str> {
        self.replaced.as_ref()?.iter().find(|old| old.label == line.label).map(|old| old.text.as_str())
    }
}
