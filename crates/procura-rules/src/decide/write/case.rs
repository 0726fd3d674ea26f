//! A write on today's terms: whether they are within the limits, and who must approve them.

use super::{WriteDecision, WriteHistory, WriteRequest};
use crate::bank::BankQuote;
use crate::catalog::RequiredApproval;
use crate::decide::ApprovalPrompt;
use crate::mandate::{MAX_STANDING, Mandate, RequestedPayment};
use crate::operation::{MAX_REVISIONS, Offer, OfferConditions, OfferedTo, Operation, RevisionDraft};
use crate::proof::ProofStatus;
use crate::record::{RecordEntry, check_room};
use crate::session::Approver;
use crate::terms::{RepeatCheck, Terms};
use crate::{Code, OperationId, Refusal, WantedProof};

/// Operations that wait for a proof or for the agent's signature are bounded apart from the rest.
const MAX_HELD_UP: u32 = 30;
/// For an action whose catalog sets no `daily_limit`.
const DEFAULT_DAILY_LIMIT: u32 = 10;

/// A write beside its history, with what follows from the two worked out once.
pub(super) struct WriteCase<'a> {
    pub(super) write: &'a WriteRequest<'a>,
    history: &'a WriteHistory,
    /// The terms as they are today, with the quote that they rest on.
    pub(super) terms: Result<(Terms, &'a BankQuote), Refusal>,
    /// The mandate that those terms fit.
    pub(super) fitting: Option<&'a Mandate>,
    /// Why no mandate covers the terms, if the grant has any mandate.
    uncovered_reason: Option<&'static str>,
    /// Whether the call relays an approval of this very operation.
    is_named: bool,
}

impl<'a> WriteCase<'a> {
    pub(super) fn new(
        write: &'a WriteRequest<'a>,
        history: &'a WriteHistory,
        id: &OperationId,
        is_named: bool,
    ) -> Self {
        let quoted = write.quoted.as_ref().map_err(Clone::clone);
        let terms = quoted.and_then(|quoted| {
            let terms = Terms::new(&write.granted, quoted, id)?;
            let check =
                RepeatCheck { rules: write.granted.rules, id, terms: &terms, now: write.recorder.now };
            let repeat = check.among(&history.similar);
            Ok((terms.warning_of(write.granted.rules, repeat), quoted))
        });
        let fit =
            terms.as_ref().ok().and_then(|(terms, quoted)| match_mandates(write, history, id, terms, quoted));
        let fitting = fit.and_then(Result::ok);
        let uncovered_reason = fit.and_then(Result::err);
        Self { write, history, terms, fitting, uncovered_reason, is_named }
    }

    /// The first revision of a new operation.
    pub(super) fn open(&self, id: OperationId) -> Result<WriteDecision, Refusal> {
        let Self { write, history, .. } = self;
        write.granted.rules.check_writable()?;
        check_room(history.core_records)?;
        let (terms, quoted) = self.within_limits()?;
        if write.granted.action.approval() == RequiredApproval::None && self.is_past_daily_limit() {
            let text = format!(
                "This agent has done this {} times in 24 hours, which is all that the bank allows without the \
                 customer. Stop, and tell them: they can do it at the bank themselves.",
                self.daily_limit()
            );
            return Err(Refusal::new(Code::OverLimit, text));
        }
        if self.lacks_files() && !write.granted.arguments.files.is_empty() {
            let text = "A file is not kept while the customer chooses another. Leave out all of this call's files, \
                        or send them all.";
            return Err(Refusal::new(Code::InvalidArguments, text));
        }
        let proof_status = self.proof_status(terms, None)?;
        if write.idempotency_key().is_none() && self.fitting.is_some() {
            let text = "A mandate covers this, so it would be paid at once. Repeat it with an idempotency_key that names this one payment.";
            return Err(Refusal::new(Code::IdempotencyKeyRequired, text));
        }
        if terms.mandate.is_some() && history.mandates.len() >= MAX_STANDING {
            return Err(Refusal::new(
                Code::OverLimit,
                format!("This agent has {MAX_STANDING} mandates already. The customer must end one first."),
            ));
        }
        match proof_status.due(write.granted.rules, write.recorder.now).cloned() {
            Some(requirement) if history.held_up >= MAX_HELD_UP => {
                return Err(Refusal::proof_required(WantedProof {
                    requirement,
                    fault: None,
                    application: None,
                    waiting: None,
                }));
            }
            _ if self.approving(&proof_status).is_some() => {}
            None if self.covering().is_some() => {
                if history.held_up >= MAX_HELD_UP {
                    return Err(Refusal::new(
                        Code::TooManyWaiting,
                        "Too many payments wait for your signature. Sign those first.",
                    ));
                }
            }
            _ => self.check_waiting()?,
        }
        let entry = self.entry_for(&id, &proof_status);
        let offer = self.offer(terms, quoted, proof_status);
        let draft =
            RevisionDraft::first(&write.granted, id, write.recorder.sent_arguments_hash, offer, entry)?;
        Ok(WriteDecision::Offer(Box::new(draft)))
    }

    /// The name under which the bank has quoted the payee, if this is a payment.
    pub(super) fn payee_name(&self) -> Option<&str> {
        let (terms, _) = self.terms.as_ref().ok()?;
        terms.payment.as_ref()?.payee_name.as_deref()
    }

    /// Whether the call leaves out a file, which the customer must then choose.
    fn lacks_files(&self) -> bool {
        let granted = &self.write.granted;
        !granted.action.files_left_out(&granted.arguments.values).is_empty()
    }

    /// Whether the operation can go to the bank with nothing from the customer or the agent.
    fn needs_nothing(&self) -> bool {
        self.write.granted.action.approval() == RequiredApproval::None && !self.lacks_files()
    }

    fn daily_limit(&self) -> u32 {
        self.write.granted.action.daily_limit.map_or(DEFAULT_DAILY_LIMIT, u32::from)
    }

    /// Nobody looks at a write that needs no signature, so only a count stops an agent that is stuck in a loop.
    fn is_past_daily_limit(&self) -> bool {
        self.history.unsigned_today >= self.daily_limit()
    }

    /// The next revision of one that exists. Past [`MAX_REVISIONS`] it stays as it is, and no harm can come of that: the
    /// terms are quoted once more before anything is sent.
    pub(super) fn revise(&self, operation: Operation) -> Result<WriteDecision, Refusal> {
        if operation.revision().number >= MAX_REVISIONS {
            return Ok(self.report(operation));
        }
        check_room(self.history.core_records)?;
        let (terms, quoted) = self.within_limits()?;
        let proof_status = self.proof_status(terms, Some(&operation))?;
        let entry = self.entry_for(operation.id(), &proof_status);
        let offer = self.offer(terms, quoted, proof_status);
        let draft = RevisionDraft::next(&self.write.granted, operation, offer, entry)?;
        Ok(WriteDecision::Offer(Box::new(draft)))
    }

    fn offer(&self, terms: &Terms, quoted: &BankQuote, proof_status: ProofStatus) -> Offer {
        let recorder = &self.write.recorder;
        let under = self.approving(&proof_status).map(|mandate| mandate.use_at(recorder.now));
        let offered_to = match self.prompt() {
            ApprovalPrompt::AgentSigns(_) if under.is_none() => OfferedTo::Agent,
            ApprovalPrompt::ForFiles => OfferedTo::CustomerForFiles,
            _ => OfferedTo::Customer,
        };
        let conditions =
            OfferConditions { proof_status, sign_in: recorder.record.family.clone(), offered_to, under };
        Offer { terms: terms.clone(), quote_expires_at: quoted.expires_at, conditions }
    }

    fn within_limits(&self) -> Result<(&Terms, &BankQuote), Refusal> {
        let Self { write, history, .. } = self;
        let (terms, quoted) = self.terms.as_ref().map_err(Clone::clone)?;
        if let Some(payment) = &terms.payment {
            payment.check_start(&write.granted.rules.time_zone, write.recorder.now)?;
            write.granted.rules.check_limits(
                write.grant(),
                history.totals,
                payment.demand(),
                write.recorder.now,
            )?;
        }
        Ok((terms, quoted))
    }

    /// What these terms need and have. A proof that is refused fails the call, unless none is needed.
    pub(super) fn proof_status(
        &self,
        terms: &Terms,
        earlier: Option<&Operation>,
    ) -> Result<ProofStatus, Refusal> {
        let WriteRequest { granted, proof, .. } = self.write;
        let shown = proof.clone().transpose();
        let held = earlier.and_then(|earlier| earlier.proof_status().proof.clone());
        let proof_status = ProofStatus::new(
            granted.action,
            terms,
            self.history.totals,
            shown.clone().ok().flatten().or(held),
        );
        match (shown, proof_status.required.clone()) {
            (Err(fault), Some(requirement)) => {
                let waiting = earlier.map(|earlier| earlier.approval_request(granted.rules));
                Err(Refusal::proof_required(WantedProof {
                    requirement,
                    fault: Some(fault),
                    application: None,
                    waiting,
                }))
            }
            _ => Ok(proof_status),
        }
    }

    /// The mandate that covers this call. Nobody looks at such a payment, so it needs a key to tell a retry from a
    /// second one.
    pub(super) fn covering(&self) -> Option<&'a Mandate> {
        self.write.idempotency_key().and(self.fitting)
    }

    /// The mandate that approves this call with nothing more.
    fn approving(&self, proof_status: &ProofStatus) -> Option<&'a Mandate> {
        let is_proven = proof_status.due(self.write.granted.rules, self.write.recorder.now).is_none();
        self.covering().filter(|mandate| is_proven && mandate.terms().agent_key.is_none())
    }

    /// How this caller must get approval. What an agent relays is never a signature, so it approves nothing that the
    /// customer must sign.
    pub(super) fn prompt(&self) -> ApprovalPrompt {
        if self.lacks_files() {
            return ApprovalPrompt::ForFiles;
        }
        if let Some(mandate) = self.covering().filter(|mandate| mandate.terms().agent_key.is_some()) {
            return ApprovalPrompt::AgentSigns(Box::new(mandate.clone()));
        }
        let action = self.write.granted.action;
        let approval = self.write.relayed().filter(|_| self.is_named);
        let decline = |reason| approval.map(|approval| ApprovalPrompt::Decline(approval.clone(), reason));
        match action.approval() {
            RequiredApproval::Relayed if self.history.was_declined => {
                decline("The customer declined this at the bank, and must approve it there.")
            }
            RequiredApproval::Relayed if self.is_past_daily_limit() => {
                decline("This agent has relayed as many approvals of this as the bank takes in 24 hours.")
            }
            RequiredApproval::Relayed
                if action.needs_user
                    && approval.is_some_and(|approval| approval.approver == Approver::Agent) =>
            {
                decline("The customer must approve this themselves.")
            }
            RequiredApproval::Relayed => {
                self.write.recorder.relays_approvals.then_some(ApprovalPrompt::ThroughTheAgent)
            }
            RequiredApproval::Customer | RequiredApproval::None => {
                decline("The customer must sign this at the bank.")
            }
        }
        .unwrap_or(ApprovalPrompt::AtTheBank(self.uncovered_reason))
    }

    pub(super) fn check_waiting(&self) -> Result<(), Refusal> {
        let granted = &self.write.granted;
        let waiting = self.history.waiting;
        if self.needs_nothing() || waiting < granted.rules.limits.waiting {
            return Ok(());
        }
        let text = format!(
            "{waiting} requests already wait for the customer. Ask for no more until they have answered those."
        );
        Err(Refusal::new(Code::TooManyWaiting, text))
    }

    /// The record of a call that leaves an operation waiting, unless it needs no approval.
    pub(super) fn entry_for(&self, id: &OperationId, proof_status: &ProofStatus) -> RecordEntry {
        let granted = &self.write.granted;
        let mut recorder = self.write.recorder.clone();
        recorder.record.operation = Some(id.clone());
        recorder.record.refused = match proof_status.due(granted.rules, recorder.now) {
            Some(_) => Some(Code::ProofRequired),
            None if self.approving(proof_status).is_some() => None,
            None => (!self.needs_nothing()).then(|| self.prompt().code()),
        };
        recorder.entry()
    }
}

/// The mandate that the terms fit, or why the likeliest does not. `None` where there is none to speak of.
fn match_mandates<'h>(
    write: &WriteRequest<'_>,
    history: &'h WriteHistory,
    id: &OperationId,
    terms: &Terms,
    quoted: &BankQuote,
) -> Option<Result<&'h Mandate, &'static str>> {
    let WriteRequest { granted, recorder, .. } = write;
    let payment = terms.payment.as_ref()?;
    let sign_in = recorder.sign_in?;
    if history.mandates.is_empty() || !granted.action.takes_mandates() {
        return None;
    }
    let payee_details = quoted.details(granted.rules, &granted.grant);
    let repeats =
        RepeatCheck { rules: granted.rules, id, terms, now: recorder.now }.all_among(&history.similar);
    let checked = history.mandates.iter().map(|mandate| {
        let names_payee = mandate.terms().payees.iter().any(|payee| payee.id == payment.payee);
        let asked = RequestedPayment { sign_in, payment, payee_details, repeats: &repeats };
        (mandate.check(granted, asked, recorder.now).map(|()| mandate), names_payee)
    });
    checked.min_by_key(|(fit, names_payee)| (fit.is_err(), !names_payee)).map(|(fit, _)| fit)
}
