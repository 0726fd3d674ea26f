//! A call about an operation that exists: to learn its outcome, or to bring what it waits for.

use procura_formats::jose::KeySet;

use super::{WriteCase, WriteDecision};
use crate::Refusal;
use crate::decide::{Answer, ApprovalPrompt, CallResult};
use crate::operation::{Operation, OperationReport, OperationStep};
use crate::outcome::OperationState;
use crate::session::RelayedApproval;

impl WriteCase<'_> {
    pub(super) fn repeat(&self, earlier: Operation, issuer: &KeySet) -> Result<WriteDecision, Refusal> {
        let write = self.write;
        let now = self.write.recorder.now;
        // Whatever has left the customer's hands is reported even now: it may have been paid.
        if matches!(earlier.state(now), OperationState::Proposed | OperationState::Expired) {
            write.granted.rules.check_writable()?;
        }
        let is_relaying = matches!(self.prompt(), ApprovalPrompt::ThroughTheAgent);
        let approval = write.relayed().filter(|approval| approval.operation_id == earlier.id().as_str());

        match (earlier.state(now), approval) {
            // PAP Operations 6, check 3: what is approved too late is offered again.
            (OperationState::Expired, Some(_)) if is_relaying && *earlier.grant() == write.grant().id => {
                self.check_waiting()?;
                self.revise(earlier)
            }
            (OperationState::Proposed, _) if is_relaying && !write.is_offered_to_caller(&earlier) => {
                self.revise(earlier)
            }
            // Its mandate no longer covers it, so it is put to the customer.
            (OperationState::Proposed, _)
                if earlier.is_for_agent() && write.quoted.is_ok() && self.fitting.is_none() =>
            {
                self.check_waiting()?;
                self.revise(earlier)
            }
            (OperationState::Proposed, _) if self.have_terms_moved(&earlier) => self.revise(earlier),
            (OperationState::Proposed, _) => self.advance(earlier, approval.filter(|_| is_relaying), issuer),
            (OperationState::Declined, Some(approval)) => {
                let refusal = Refusal::approval_declined(
                    &approval.operation_id,
                    &approval.revision,
                    "The customer declined it at the bank.",
                    None,
                );
                Ok(self.answer_about(earlier, Err(refusal)))
            }
            _ => Ok(self.report(earlier)),
        }
    }

    fn have_terms_moved(&self, operation: &Operation) -> bool {
        self.terms.as_ref().is_ok_and(|(terms, _)| !terms.offers_same_as(&operation.revision().terms))
    }

    /// Takes whatever a repeat brings to an operation that waits: a proof, a relayed approval, or a mandate.
    fn advance(
        &self,
        waiting: Operation,
        relayed: Option<&RelayedApproval>,
        issuer: &KeySet,
    ) -> Result<WriteDecision, Refusal> {
        let granted = &self.write.granted;
        let recorder = &self.write.recorder;
        let proof_status = self.proof_status(&waiting.revision().terms, Some(&waiting))?;
        let is_proven = proof_status.due(granted.rules, recorder.now).is_none();
        let relayed =
            relayed.filter(|approval| is_proven && approval.revision == waiting.revision().hash.to_string());
        // What this caller approves is done within its own sign-in's limits.
        let approved = |waiting: Operation, proof_status| {
            waiting.with(proof_status).for_sign_in(recorder.record.family.clone())
        };
        let step = match (relayed, self.covering().filter(|_| is_proven), &granted.arguments.intent) {
            (Some(approval), ..) => {
                approved(waiting, proof_status).approve_as_relayed(approval, recorder.entry())
            }
            (None, Some(mandate), _) if mandate.terms().agent_key.is_none() => approved(
                waiting,
                proof_status,
            )
            .approve_under(mandate.use_at(recorder.now), None, recorder.entry()),
            (None, Some(mandate), Some(signed)) => {
                let layers = mandate.verify_intent(granted.rules, issuer, &waiting, signed, recorder.now)?;
                approved(waiting, proof_status).approve_under(
                    mandate.use_at(recorder.now),
                    Some(layers),
                    recorder.entry(),
                )
            }
            _ if proof_status == *waiting.proof_status() => return Ok(self.report(waiting)),
            _ => {
                if waiting.lacks_proof() {
                    self.check_waiting()?;
                }
                OperationStep {
                    entries: vec![self.entry_for(waiting.id(), &proof_status)],
                    operation: waiting.with(proof_status),
                }
            }
        };
        Ok(WriteDecision::Advance(Box::new(step)))
    }

    pub(super) fn report(&self, earlier: Operation) -> WriteDecision {
        let answer = self.prompt().answer(self.write.granted.rules, &earlier, self.write.recorder.now);
        // To the model, a call that its host takes up again after the approval is still the first one.
        let is_resumed = self.write.recorder.resumes.as_ref() == Some(earlier.id());
        let answer = answer.map(|report| if is_resumed { report } else { earlier.mark_repeat(report) });
        self.answer_about(earlier, answer)
    }

    fn answer_about(&self, about: Operation, answer: Result<OperationReport, Refusal>) -> WriteDecision {
        let answer = self.write.recorder.clone().answer(answer.map(CallResult::from));
        WriteDecision::Answer(Box::new(Answer { about: Some(Box::new(about)), ..answer }))
    }
}
