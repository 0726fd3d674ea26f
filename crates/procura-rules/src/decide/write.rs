//! The rest of the decision on a write: repeats, limits and approval.

use procura_formats::Digest;

use super::{Answer, Note};
use crate::bank::{Quoted, Subject};
use crate::catalog::Approval;
use crate::grant::Grant;
use crate::limits::Totals;
use crate::operation::{Draft, Operation, Terms};
use crate::{Code, OperationId, Refusal};

/// A write whose arguments and ownership have passed.
#[derive(Debug)]
pub struct Write<'r> {
    subject: Subject<'r>,
    quoted: Result<Quoted, Refusal>,
    note: Note,
}

/// What the store knows that bears on a write, read under the customer's lock.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The operation with this call's key or, for a call without one, the latest that it would repeat.
    pub earlier: Option<Operation>,
    pub totals: Totals,
    /// How many of the grant's operations wait for the customer.
    pub waiting: u32,
}

#[derive(Debug)]
#[must_use]
pub enum Verdict {
    /// A refusal, or the answer to a repeat.
    Answer(Box<Answer>),
    /// A new operation, once the bank has signed its revision.
    Open(Box<Draft>),
}

impl<'r> Write<'r> {
    pub(super) fn new(subject: Subject<'r>, quoted: Result<Quoted, Refusal>, note: Note) -> Self {
        Self { subject, quoted, note }
    }

    pub fn grant(&self) -> &Grant {
        &self.subject.grant
    }

    pub fn idempotency_key(&self) -> Option<Digest> {
        self.subject.arguments.idempotency_key
    }

    pub fn fingerprint(&self) -> Digest {
        self.subject.arguments.fingerprint
    }

    pub fn decide(mut self, history: History, new_id: OperationId) -> Verdict {
        let result = match &history.earlier {
            Some(earlier) if earlier.fingerprint() != self.fingerprint() => Err(Refusal::new(
                Code::IdempotencyKeyReused,
                "This idempotency_key already names a request with other arguments. Send those again to learn \
                 its outcome, or use a new key for a new request.",
            )),
            Some(earlier) => {
                self.note.record.operation = Some(earlier.id().clone());
                self.note.record.repeat = true;
                earlier.answer_again(self.subject.rules, self.note.now)
            }
            None => match self.open(&history, new_id) {
                Ok(draft) => return Verdict::Open(Box::new(draft)),
                Err(refusal) => Err(refusal),
            },
        };
        Verdict::Answer(Box::new(self.note.answer(result)))
    }

    fn open(&self, history: &History, id: OperationId) -> Result<Draft, Refusal> {
        let Self { subject, quoted, note } = self;
        let (limits, quoted) = (&subject.rules.limits, quoted.as_ref().map_err(Clone::clone)?);
        let terms = Terms::new(subject, quoted, &id)?;
        if let Some(payment) = &terms.payment {
            limits.check(subject.grant.limits.as_ref(), history.totals, payment.debit)?;
        }
        let needs_approval = subject.action.approval() != Approval::None;
        if needs_approval && history.waiting >= limits.waiting {
            let text = format!(
                "{} requests already wait for the customer. Ask for no more until they have answered those.",
                history.waiting
            );
            return Err(Refusal::new(Code::TooManyWaiting, text));
        }

        let mut note = note.clone();
        note.record.operation = Some(id.clone());
        note.record.refused = needs_approval.then_some(Code::CustomerApprovalRequired);
        Draft::first(subject, id, terms, quoted, note.entry())
    }
}
