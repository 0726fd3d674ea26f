//! The rest of the decision on a write: repeats, limits, identity proof and approval.

mod cover;

use procura_formats::Digest;
use procura_formats::jose::KeySet;
use serde_json::{Map, Value};

use super::{Answer, Asking, Note};
use crate::bank::{Customer, Facts, Quoted, Subject};
use crate::catalog::Approval;
use crate::grant::Grant;
use crate::limits::Totals;
use crate::mandate::{MAX_STANDING, Mandate};
use crate::operation::{Draft, Fresh, Operation, State, Terms};
use crate::proof::{Evidence, Proof, ProofFault, Proving};
use crate::record::{Entry, Event, Step};
use crate::session::{Approver, Relayed};
use crate::{Code, Name, OperationId, Refusal, WantedProof, intent};

/// Operations that wait for a proof or for the agent's signature are bounded apart from the rest.
const MAX_HELD_UP: u32 = 30;

/// A write whose arguments and ownership have passed.
#[derive(Debug)]
pub struct Write<'r> {
    subject: Subject<'r>,
    /// `None` while the bank is down.
    facts: Option<Facts>,
    quoted: Result<Quoted, Refusal>,
    proof: Option<Result<Proof, ProofFault>>,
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
    /// The grant's mandates that stand, if its action takes any.
    pub mandates: Vec<Mandate>,
    /// How many of the grant's operations wait for approval, and how many for something else.
    pub waiting: u32,
    pub held_up: u32,
}

#[derive(Debug)]
#[must_use]
pub enum Verdict {
    /// A refusal, or the answer to a repeat.
    Answer(Box<Answer>),
    /// A new operation, or new terms for one, once the bank has signed the revision.
    Offer(Box<Draft>),
    /// The agent has brought a proof, or an approval that counts.
    Advance(Box<Step>),
}

impl<'r> Write<'r> {
    pub(super) fn new(
        subject: Subject<'r>,
        facts: Option<Facts>,
        quoted: Result<Quoted, Refusal>,
        note: Note,
    ) -> Self {
        Self { subject, facts, quoted, proof: None, note }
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

    /// Its look-ups, if they passed. A write reads the customer anew, and that is the first of them.
    pub fn fresh(&self) -> Option<Fresh> {
        let (asked_at, quoted) = (self.facts.as_ref()?.customer.read_at(), self.quoted.clone().ok()?);
        Some(Fresh { grant: self.grant().id.clone(), fingerprint: self.fingerprint(), quoted, asked_at })
    }

    /// The operation that this call relays an approval of.
    pub fn names(&self) -> Option<OperationId> {
        OperationId::parse(&self.relayed()?.operation_id)
    }

    fn relayed(&self) -> Option<&Relayed> {
        self.note.record.approval.as_ref()
    }

    /// The requirement that its action may have, and the customer whose a credential must be.
    pub fn takes_proof(&self) -> Option<(&Name, &Customer)> {
        Some((self.subject.action.proof.as_ref()?.name.get(), &self.facts.as_ref()?.customer))
    }

    /// Takes what the call showed, and returns the record of that. A token's proof has one already.
    #[must_use]
    pub fn weigh(&mut self, evidence: Evidence) -> Option<Entry> {
        let (requirement, _) = self.takes_proof()?;
        let (proof, event) = match evidence {
            Evidence::Credential(accepted) if accepted.grant == self.grant().id => {
                (Ok(accepted.proof().clone()), Some(accepted.event()))
            }
            Evidence::Credential(_) => (Err(ProofFault::WrongGrant), None),
            Evidence::Token(held) => (
                held.present(
                    self.subject.rules,
                    self.grant(),
                    self.note.session.as_ref(),
                    requirement,
                    self.note.now,
                ),
                None,
            ),
            Evidence::Refused(fault) => (Err(fault), None),
        };
        let event = event.or(proof.as_ref().err().map(|&fault| Event::ProofRefused { fault }));
        self.proof = Some(proof);
        event.map(|event| self.note.entry_of(event))
    }

    /// An agent's word is never a signature, so it approves nothing that the customer must sign.
    pub fn asking(&self, history: &History) -> Asking {
        if let Some(mandate) = self.covering(history).filter(|mandate| mandate.terms().agent_key.is_some()) {
            return Asking::AgentSigns(Box::new(mandate.clone()));
        }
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

    /// `issuer` has the key that signs Verifiable Intent's layer 1.
    pub fn decide(mut self, history: History, issuer: &KeySet, new_id: OperationId) -> Verdict {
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
            Some(earlier) => self.repeat(earlier, &history, issuer),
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
        self.subject.rules.check_writable()?;
        let (terms, quoted) = self.terms(&id, history)?;
        let proving = self.proving(&terms, history, None)?;
        if self.idempotency_key().is_none() && self.fitting(history).is_some() {
            let text = "A mandate covers this, so it would be paid at once. Repeat it with an idempotency_key that names this one payment.";
            return Err(Refusal::new(Code::IdempotencyKeyRequired, text));
        }
        if terms.mandate.is_some() && history.mandates.len() >= MAX_STANDING {
            return Err(Refusal::new(
                Code::OverLimit,
                format!("This agent has {MAX_STANDING} mandates already. The customer must end one first."),
            ));
        }
        match proving.due(self.subject.rules, self.note.now).cloned() {
            Some(requirement) if history.held_up >= MAX_HELD_UP => {
                return Err(Refusal::proof_required(WantedProof { requirement, fault: None, waiting: None }));
            }
            _ if self.approving(&proving, history).is_some() => {}
            None if self.covering(history).is_some() => {
                if history.held_up >= MAX_HELD_UP {
                    return Err(Refusal::new(
                        Code::TooManyWaiting,
                        "Too many payments wait for your signature. Sign those first.",
                    ));
                }
            }
            _ => self.check_waiting(history)?,
        }
        let entry = self.entry_for(&id, &proving, history);
        Ok(self.offer(
            Draft::first(&self.subject, id, terms, quoted, proving.clone(), entry)?,
            &proving,
            history,
        ))
    }

    fn offer(&self, draft: Draft, proving: &Proving, history: &History) -> Verdict {
        Verdict::Offer(Box::new(match (self.approving(proving, history), self.asking(history)) {
            (Some(mandate), _) => draft.under(mandate),
            (None, Asking::AgentSigns(_)) => draft.for_the_agent(),
            (None, _) => draft,
        }))
    }

    /// What these terms need and have. A proof that is refused fails the call, unless none is needed.
    fn proving(
        &self,
        terms: &Terms,
        history: &History,
        earlier: Option<&Operation>,
    ) -> Result<Proving, Refusal> {
        let (shown, held) =
            (self.proof.clone().transpose(), earlier.and_then(|earlier| earlier.proving().proof.clone()));
        let proving =
            Proving::new(self.subject.action, terms, history.totals, shown.clone().ok().flatten().or(held));
        match (shown, proving.required.clone()) {
            (Err(fault), Some(requirement)) => {
                let waiting = earlier.map(|earlier| earlier.approval_request(self.subject.rules));
                Err(Refusal::proof_required(WantedProof { requirement, fault: Some(fault), waiting }))
            }
            _ => Ok(proving),
        }
    }

    /// The record of a call that leaves an operation waiting, unless it needs no approval.
    fn entry_for(&self, id: &OperationId, proving: &Proving, history: &History) -> Entry {
        let mut note = self.note.clone();
        note.record.operation = Some(id.clone());
        note.record.refused = match proving.due(self.subject.rules, note.now) {
            Some(_) => Some(Code::ProofRequired),
            None if self.approving(proving, history).is_some() => None,
            None => (self.subject.action.approval() != Approval::None).then(|| self.asking(history).code()),
        };
        note.entry()
    }

    fn repeat(&mut self, earlier: Operation, history: &History, issuer: &KeySet) -> Result<Verdict, Refusal> {
        self.note.record.operation = Some(earlier.id().clone());
        self.note.record.repeat = true;
        let (now, asking) = (self.note.now, self.asking(history));
        // Whatever has left the customer's hands is reported even now: it may have been paid.
        if matches!(earlier.state(now), State::Proposed | State::Expired) {
            self.subject.rules.check_writable()?;
        }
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
            // Its mandate no longer covers it, so it is put to the customer.
            (State::Proposed, _)
                if earlier.is_for_agent() && self.quoted.is_ok() && self.fitting(history).is_none() =>
            {
                self.check_waiting(history)?;
                self.revise(earlier, history)
            }
            (State::Proposed, _) if self.have_terms_moved(&earlier) => self.revise(earlier, history),
            (State::Proposed, _) => self.advance(earlier, approval.filter(|_| is_relaying), history, issuer),
            (State::Declined, Some(approval)) => {
                let refusal =
                    Refusal::approval_declined(approval, "The customer declined it at the bank.", None);
                Ok(self.tell(earlier, Err(refusal)))
            }
            _ => Ok(self.report(earlier, &asking)),
        }
    }

    /// Takes whatever a repeat brings to an operation that waits: a proof, a relayed approval, or a mandate.
    fn advance(
        &self,
        waiting: Operation,
        relayed: Option<&Relayed>,
        history: &History,
        issuer: &KeySet,
    ) -> Result<Verdict, Refusal> {
        let (rules, now) = (self.subject.rules, self.note.now);
        let proving = self.proving(&waiting.revision().terms, history, Some(&waiting))?;
        let is_proven = proving.due(rules, now).is_none();
        let relayed =
            relayed.filter(|approval| is_proven && approval.revision == waiting.revision().hash.to_string());
        let step =
            match (relayed, self.covering(history).filter(|_| is_proven), &self.subject.arguments.intent) {
                (Some(approval), ..) => waiting.with(proving).approve_on_word(approval, self.note.entry()),
                (None, Some(mandate), _) if mandate.terms().agent_key.is_none() => {
                    waiting.with(proving).approve_under(mandate, None, self.note.entry())
                }
                (None, Some(mandate), Some(signed)) => {
                    let layers = intent::verify(rules, issuer, mandate, &waiting, signed, now)?;
                    waiting.with(proving).approve_under(mandate, Some(layers), self.note.entry())
                }
                _ if proving == *waiting.proving() => return Ok(self.report(waiting, &self.asking(history))),
                _ => {
                    if waiting.lacks_proof() {
                        self.check_waiting(history)?;
                    }
                    Step {
                        entries: vec![self.entry_for(waiting.id(), &proving, history)],
                        operation: waiting.with(proving),
                    }
                }
            };
        Ok(Verdict::Advance(Box::new(step)))
    }

    fn report(&self, earlier: Operation, asking: &Asking) -> Verdict {
        let answer = asking
            .answer(self.subject.rules, &earlier, self.note.now)
            .map(|report| earlier.mark_repeat(report));
        self.tell(earlier, answer)
    }

    fn tell(&self, about: Operation, answer: Result<Map<String, Value>, Refusal>) -> Verdict {
        Verdict::Answer(Box::new(Answer { about: Some(Box::new(about)), ..self.note.clone().answer(answer) }))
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
        let proving = self.proving(&terms, history, Some(&operation))?;
        let entry = self.entry_for(operation.id(), &proving, history);
        Ok(self.offer(
            Draft::next(&self.subject, operation, terms, quoted, proving.clone(), entry)?,
            &proving,
            history,
        ))
    }

    /// Today's terms, if they are within the limits.
    fn terms(&self, id: &OperationId, history: &History) -> Result<(Terms, &Quoted), Refusal> {
        let quoted = self.quoted.as_ref().map_err(Clone::clone)?;
        let terms = Terms::new(&self.subject, quoted, id)?;
        if let Some(payment) = &terms.payment {
            self.subject.rules.check_limits(self.grant(), history.totals, payment.debit, self.note.now)?;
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
