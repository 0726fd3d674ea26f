//! The rest of the decision on a write: repeats, limits and approval.

use jiff::Timestamp;
use procura_formats::Digest;
use serde_json::{Map, Value};

use super::{Answer, Note};
use crate::bank::{Quoted, Subject};
use crate::catalog::Approval;
use crate::grant::Grant;
use crate::limits::Totals;
use crate::operation::{Draft, Operation, State, Terms};
use crate::record::Step;
use crate::session::{Approver, Relayed};
use crate::{Code, OperationId, Refusal, Rules};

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
    /// The operation that a relayed approval names, whoever's it is.
    pub named: Option<Operation>,
    /// Whether the customer declined these same arguments at the bank in the last day, under any key.
    pub was_declined: bool,
    pub totals: Totals,
    /// How many of the grant's operations wait for the customer.
    pub waiting: u32,
}

#[derive(Debug)]
#[must_use]
pub enum Verdict {
    /// A refusal, or the answer to a repeat.
    Answer(Box<Answer>),
    /// A new operation, or new terms for one, once the bank has signed the revision.
    Offer(Box<Draft>),
    /// The agent has relayed an approval that counts.
    Approve(Box<Step>),
}

/// How this caller is told of an operation that still needs approval.
#[derive(Clone, Debug)]
pub enum Asking {
    /// Send the customer to the bank's page.
    AtTheBank,
    /// Put the terms to the user, and relay their answer (PAP Operations 4).
    ThroughTheAgent,
    /// The approval that it relayed will not do, and the bank's page will (PAP Operations 6).
    Decline(Relayed, &'static str),
}

impl Asking {
    /// The answer to the call that asked for `operation`. An unknown outcome is a status, never a refusal.
    pub fn answer(
        &self,
        rules: &Rules,
        operation: &Operation,
        now: Timestamp,
    ) -> Result<Map<String, Value>, Refusal> {
        if *operation.state(now) == State::Proposed {
            Err(self.refusal(operation.approval_request(rules)))
        } else {
            operation.outcome(rules, now)
        }
    }

    fn refusal(&self, request: crate::ApprovalRequest) -> Refusal {
        match self {
            Self::AtTheBank => Refusal::customer_approval_required(request),
            Self::ThroughTheAgent => Refusal::approval_required(request),
            Self::Decline(approval, reason) => {
                Refusal::approval_declined(approval, reason, Some(&request.url))
            }
        }
    }

    fn code(&self) -> Code {
        match self {
            Self::AtTheBank => Code::CustomerApprovalRequired,
            Self::ThroughTheAgent => Code::ApprovalRequired,
            Self::Decline(..) => Code::ApprovalDeclined,
        }
    }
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

    /// The operation that this call relays an approval of.
    pub fn names(&self) -> Option<OperationId> {
        OperationId::parse(&self.relayed()?.operation_id)
    }

    fn relayed(&self) -> Option<&Relayed> {
        self.note.record.approval.as_ref()
    }

    /// An agent's word is never a signature, so it approves nothing that the customer must sign.
    pub fn asking(&self, history: &History) -> Asking {
        let approval =
            self.relayed().filter(|_| history.named.as_ref().is_some_and(|named| self.is_about(named)));
        let (needed, decline) = (self.subject.action.approval(), |reason| {
            approval.map(|approval| Asking::Decline(approval.clone(), reason))
        });
        match needed {
            Approval::Relayed if history.was_declined => {
                decline("The customer declined this at the bank, and must approve it there.")
            }
            Approval::Relayed
                if self.subject.action.needs_user
                    && approval.is_some_and(|approval| approval.approver == Approver::Agent) =>
            {
                decline("The customer must approve this themselves.")
            }
            Approval::Relayed => self.note.relays_approvals.then_some(Asking::ThroughTheAgent),
            Approval::Customer | Approval::None => decline("The customer must sign this at the bank."),
        }
        .unwrap_or(Asking::AtTheBank)
    }

    pub fn decide(mut self, history: History, new_id: OperationId) -> Verdict {
        let earlier = match history.named.clone().filter(|named| self.is_about(named)) {
            Some(named) => Ok(Some(named)),
            None => match history.earlier.clone() {
                Some(earlier) if earlier.fingerprint() != self.fingerprint() => Err(Refusal::new(
                    Code::IdempotencyKeyReused,
                    "This idempotency_key already names a request with other arguments. Send those again to learn \
                     its outcome, or use a new key for a new request.",
                )),
                earlier => Ok(earlier),
            },
        };
        let verdict = earlier.and_then(|earlier| match earlier {
            Some(earlier) => self.repeat(earlier, &history),
            None => self.open(new_id, &history),
        });
        verdict.unwrap_or_else(|refusal| Verdict::Answer(Box::new(self.note.answer(Err(refusal)))))
    }

    /// PAP Operations 6, checks 1 and 2. If not, the call is taken as if it had no approval.
    fn is_about(&self, named: &Operation) -> bool {
        let is_callers = named.is_of(self.grant())
            && named.action() == self.subject.name
            && (self.subject.action.approval() != Approval::Relayed || self.is_offered_to_caller(named));
        is_callers && (named.fingerprint() == self.fingerprint() || named.sent_at().is_some())
    }

    /// Any session of the user to whom the terms were put may approve them (PAP Operations 3).
    fn is_offered_to_caller(&self, operation: &Operation) -> bool {
        operation.session().map(|session| &session.user)
            == self.note.session.as_ref().map(|session| &session.user)
    }

    fn open(&self, id: OperationId, history: &History) -> Result<Verdict, Refusal> {
        let (terms, quoted) = self.terms(&id, history)?;
        self.check_waiting(history)?;
        let mut note = self.note.clone();
        note.record.operation = Some(id.clone());
        note.record.refused =
            (self.subject.action.approval() != Approval::None).then(|| self.asking(history).code());
        Ok(Verdict::Offer(Box::new(Draft::first(&self.subject, id, terms, quoted, note.entry())?)))
    }

    fn repeat(&mut self, earlier: Operation, history: &History) -> Result<Verdict, Refusal> {
        self.note.record.operation = Some(earlier.id().clone());
        self.note.record.repeat = true;
        let (rules, now, asking) = (self.subject.rules, self.note.now, self.asking(history));
        let is_relaying = matches!(asking, Asking::ThroughTheAgent);
        let approval = self.relayed().filter(|approval| approval.operation_id == earlier.id().as_str());

        match (earlier.state(now), approval) {
            // PAP Operations 6, check 3: what is approved too late is offered again.
            (State::Expired, Some(_)) if is_relaying && *earlier.grant() == self.grant().id => {
                self.check_waiting(history)?;
                self.revise(earlier, history)
            }
            (State::Proposed, _) if is_relaying && !self.is_offered_to_caller(&earlier) => {
                self.revise(earlier, history)
            }
            (State::Proposed, _) if self.have_terms_moved(&earlier) => self.revise(earlier, history),
            (State::Proposed, Some(approval))
                if is_relaying && approval.revision == earlier.revision().hash.to_string() =>
            {
                Ok(Verdict::Approve(Box::new(earlier.approve_on_word(approval, self.note.entry()))))
            }
            (State::Declined, Some(approval)) => {
                let refusal =
                    Refusal::approval_declined(approval, "The customer declined it at the bank.", None);
                let answer =
                    Answer { about: Some(Box::new(earlier)), ..self.note.clone().answer(Err(refusal)) };
                Ok(Verdict::Answer(Box::new(answer)))
            }
            _ => {
                let answer = asking.answer(rules, &earlier, now).map(|report| earlier.mark_repeat(report));
                Ok(Verdict::Answer(Box::new(Answer {
                    about: Some(Box::new(earlier)),
                    ..self.note.clone().answer(answer)
                })))
            }
        }
    }

    fn have_terms_moved(&self, operation: &Operation) -> bool {
        let terms = self
            .quoted
            .as_ref()
            .ok()
            .and_then(|quoted| Terms::new(&self.subject, quoted, operation.id()).ok());
        terms.is_some_and(|terms| terms != operation.revision().terms)
    }

    fn revise(&self, operation: Operation, history: &History) -> Result<Verdict, Refusal> {
        let (terms, quoted) = self.terms(operation.id(), history)?;
        let mut note = self.note.clone();
        note.record.refused = Some(self.asking(history).code());
        Ok(Verdict::Offer(Box::new(Draft::next(&self.subject, operation, terms, quoted, note.entry())?)))
    }

    /// Today's terms, if they are within the limits.
    fn terms(&self, id: &OperationId, history: &History) -> Result<(Terms, &Quoted), Refusal> {
        let quoted = self.quoted.as_ref().map_err(Clone::clone)?;
        let terms = Terms::new(&self.subject, quoted, id)?;
        if let Some(payment) = &terms.payment {
            self.subject.rules.limits.check(self.grant().limits.as_ref(), history.totals, payment.debit)?;
        }
        Ok((terms, quoted))
    }

    fn check_waiting(&self, history: &History) -> Result<(), Refusal> {
        if self.subject.action.approval() == Approval::None
            || history.waiting < self.subject.rules.limits.waiting
        {
            return Ok(());
        }
        let text = format!(
            "{} requests already wait for the customer. Ask for no more until they have answered those.",
            history.waiting
        );
        Err(Refusal::new(Code::TooManyWaiting, text))
    }
}
