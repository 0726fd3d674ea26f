//! A revision: the exact terms that the bank offers and the customer signs.

use jiff::Timestamp;
use procura_formats::Digest;
use serde::{Deserialize, Serialize};

use super::{RevisionClaims, TermLine, Terms};

/// One offer of terms for an operation, signed by the bank. When the terms change, a new revision takes its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// The revision's number within its operation, counting from 1.
    pub number: u32,
    /// What is offered.
    pub terms: Terms,
    /// The lines of the revision before that no longer hold. `None` if the terms are as they were.
    pub replaced: Option<Vec<TermLine>>,
    /// When the offer runs out.
    pub expires_at: Timestamp,
    pub(crate) jws: String,
    /// SHA-256 of the bank's JWS. This is the challenge that the customer signs.
    pub hash: Digest,
}

impl Revision {
    /// Whether this is the revision whose JWS has `hash`, and its stored terms are those in that JWS.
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
