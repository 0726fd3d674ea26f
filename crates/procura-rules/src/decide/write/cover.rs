//! Which mandate, if any, stands in for the customer's signature on a call.

use super::{History, Write};
use crate::mandate::Mandate;
use crate::operation::Terms;
use crate::proof::Proving;

impl Write<'_> {
    /// Whether the grant's mandates bear on it at all.
    pub fn takes_mandates(&self) -> bool {
        self.subject.action.takes_mandates()
    }

    /// The mandate that this call fits. None overrules the customer's own no.
    pub(super) fn fitting<'h>(&self, history: &'h History) -> Option<&'h Mandate> {
        let (subject, quoted, sign_in) = (&self.subject, self.quoted.as_ref().ok()?, self.note.sign_in?);
        let mut serving = history
            .mandates
            .iter()
            .filter(|mandate| !history.was_declined && mandate.serves(sign_in))
            .peekable();
        let payment = Terms::new(subject, quoted, serving.peek()?.operation().id()).ok()?.payment?;
        let details = quoted.details(subject.rules, &subject.grant.id);
        serving.find(|mandate| mandate.covers(subject, &payment, details, self.note.now))
    }

    /// Nobody looks at a payment under a mandate, so only a key can tell a retry from a second one.
    pub(super) fn covering<'h>(&self, history: &'h History) -> Option<&'h Mandate> {
        self.idempotency_key().and_then(|_| self.fitting(history))
    }

    /// The mandate that approves this call with nothing more.
    pub(super) fn approving<'h>(&self, proving: &Proving, history: &'h History) -> Option<&'h Mandate> {
        let is_proven = proving.due(self.subject.rules, self.note.now).is_none();
        self.covering(history).filter(|mandate| is_proven && mandate.terms().agent_key.is_none())
    }
}
