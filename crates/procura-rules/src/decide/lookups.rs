//! The look-ups at the bank that a decision pauses for.

use std::sync::Arc;

use jiff::Timestamp;

use super::record_builder::CallRecordBuilder;
use super::{Decision, WriteRequest};
use crate::bank::{BankApi, BankWork, Facts, Quoted, Subject};
use crate::customer::CustomerProfile;
use crate::mandate::Proposal;
use crate::record::Event;
use crate::{Cleared, Code, Refusal};

/// The reads that a decision waits for. Their permit covers nothing else.
#[derive(Debug)]
pub struct Lookups<'r> {
    pub(super) subject: Subject<'r>,
    pub(super) proposal: Option<Proposal<'r>>,
    pub(super) known: Option<Arc<CustomerProfile>>,
    pub(super) note: CallRecordBuilder,
}

/// What the look-ups found.
#[derive(Debug)]
pub struct LookupResults<'r> {
    subject: Subject<'r>,
    facts: Result<(Facts, Result<Quoted, Refusal>), Refusal>,
    note: CallRecordBuilder,
}

impl<'r> Lookups<'r> {
    pub(super) fn clear(self) -> Decision<'r> {
        let event = Event::Lookup { action: Some(self.subject.name.clone()), operation: None };
        Decision::LookUp(Cleared::new(self.note.entry_of(event), self))
    }
}

impl<'r> BankWork for Lookups<'r> {
    type Output = LookupResults<'r>;

    async fn run(self, bank: &impl BankApi) -> LookupResults<'r> {
        let Self { subject, proposal, known, note } = self;
        if let Some(proposal) = proposal {
            let facts = proposal.survey(bank, note.now).await.map(|(facts, quoted)| (facts, Ok(quoted)));
            return LookupResults { subject, facts, note };
        }
        let facts = match subject.establish(bank, known, note.now).await {
            Ok(facts) => {
                let quoted = subject.quote(bank, &facts).await;
                Ok((facts, quoted))
            }
            Err(refusal) => Err(refusal),
        };
        LookupResults { subject, facts, note }
    }
}

impl<'r> LookupResults<'r> {
    /// The view of the customer to keep for later reads. `None` means that any earlier one is void.
    pub fn customer(&self) -> Option<Arc<CustomerProfile>> {
        self.facts.as_ref().ok().map(|(facts, _)| Arc::clone(&facts.customer))
    }

    /// Goes on with the decision, now that the bank has answered.
    pub fn decide(self, now: Timestamp) -> Decision<'r> {
        let Self { subject, facts, mut note } = self;
        note.now = now;
        match (subject.grant.check_live(now).and(facts), subject.action.writes()) {
            (Ok((facts, _)), false) => super::read(subject, facts, &note),
            (Ok((facts, quoted)), true) => {
                Decision::Write(Box::new(WriteRequest::new(subject, Some(facts), quoted, note)))
            }
            // A retry must still learn that its first call may have paid, though the bank is down or the payee is gone.
            (Err(refusal), true) if matches!(refusal.code(), Code::BankUnavailable | Code::NotFound) => {
                Decision::Write(Box::new(WriteRequest::new(subject, None, Err(refusal), note)))
            }
            (Err(refusal), _) => note.refuse(refusal),
        }
    }
}
