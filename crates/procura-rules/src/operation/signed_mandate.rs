//! The life of a mandate after the customer has signed it.

use jiff::Timestamp;

use super::{Operation, OperationStep};
use crate::terms::MandateTerms;
use crate::token::TokenFamily;

/// The state of a mandate that the customer has signed: whether it still stands, and for which sign-in.
///
/// It is stored with the operation that proposed it. [`crate::mandate::Mandate`] adds its limits and its usage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SignedMandate {
    /// `None` once it has been ended, or recovery has found that it lapsed.
    pub(super) stands_until: Option<Timestamp>,
    /// If the customer has moved it: the number of the consent whose sign-in it now serves.
    pub(super) moved_to: Option<u32>,
}

impl SignedMandate {
    pub(super) fn new(terms: &MandateTerms) -> Self {
        Self { stands_until: Some(terms.until), moved_to: None }
    }

    /// When it lapses, unless it has been ended.
    pub fn stands_until(self) -> Option<Timestamp> {
        self.stands_until
    }

    /// Whether it is stored as standing. Its time may have run out since.
    pub fn is_standing(self) -> bool {
        self.stands_until.is_some()
    }

    /// Whether it has neither been ended nor lapsed by `now`.
    pub fn stands_at(self, now: Timestamp) -> bool {
        self.stands_until.is_some_and(|until| now < until)
    }

    /// The number of the consent whose sign-in it serves, given the terms that it was signed on.
    pub(crate) fn serves(self, terms: &MandateTerms) -> u32 {
        self.moved_to.unwrap_or(terms.sign_in)
    }

    pub(super) fn end(&mut self) {
        self.stands_until = None;
    }

    /// Has the mandate that `proposal` made serve another sign-in. `None` unless there is one that stands at `now`.
    /// The step has no record, since one record of the customer's signature covers every mandate that moves.
    pub(crate) fn move_to(
        mut proposal: Operation,
        sign_in: &TokenFamily,
        now: Timestamp,
    ) -> Option<OperationStep> {
        let mandate = proposal.signed_mandate.as_mut().filter(|mandate| mandate.stands_at(now))?;
        mandate.moved_to = Some(sign_in.grant_version);
        proposal.sign_in = Some(sign_in.id.clone());
        Some(OperationStep { operation: proposal, entries: Vec::new() })
    }
}

impl Operation {
    /// The mandate that it made, if it proposed one and the customer has signed that.
    pub fn signed_mandate(&self) -> Option<SignedMandate> {
        self.signed_mandate
    }
}
