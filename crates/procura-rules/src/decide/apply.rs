//! The decisions on an applicant's agent's two calls: the one that starts an application, and `get_operation`.
//!
//! Their records have neither the arguments nor the application's id, so that one which is abandoned leaves no trace.

use std::time::Duration;

use super::{Answer, CallRecordBuilder, CallResult};
use crate::application::{ApplicationDraft, StoredApplication};
use crate::arguments::Arguments;
use crate::proof::{ApplicantProof, ProofFault};
use crate::{Name, OperationId, Refusal, Rules};

/// A call of an action for applicants, whose arguments have passed their checks.
#[derive(Clone, Debug)]
pub struct ApplicationCall<'r> {
    pub(super) rules: &'r Rules,
    pub(super) name: &'r Name,
    pub(super) arguments: Arguments,
    pub(super) recorder: CallRecordBuilder,
}

impl ApplicationCall<'_> {
    /// Starts an application. `fault` says why the proof that came with the call did not count, if one came.
    pub fn start(self, fault: Option<ProofFault>) -> (Answer, ApplicationDraft) {
        let Self { rules, name, arguments, recorder } = self;
        let draft = ApplicationDraft::new(name, &arguments, recorder.session.clone(), recorder.now);
        let wanted = draft.requirement(rules).ok().map(|requirement| (requirement.clone(), fault));
        (recorder.answer(Err(Refusal::application_waits(draft.waiting(rules), wanted))), draft)
    }

    /// Refuses the call, for a limit that the rules do not keep.
    pub fn refuse(self, refusal: Refusal) -> Answer {
        self.recorder.answer(Err(refusal))
    }

    /// Answers a repeat of the call that brings the proof which `draft` asked for.
    pub fn prove(&self, draft: &mut ApplicationDraft, proof: &ApplicantProof) -> Result<Answer, ProofFault> {
        draft.prove_by_agent(self.rules, (&self.arguments, self.recorder.session.as_ref()), proof)?;
        Ok(self.recorder.clone().answer(Err(Refusal::application_waits(draft.waiting(self.rules), None))))
    }
}

/// A call of `get_operation` whose id may be an application's.
#[derive(Debug)]
pub struct ApplicationQuery<'r> {
    pub(super) rules: &'r Rules,
    pub(super) id: OperationId,
    pub(super) wait: Duration,
    /// The answer if there is no such application, or it is another agent's.
    pub(super) otherwise: Refusal,
    pub(super) recorder: CallRecordBuilder,
}

impl ApplicationQuery<'_> {
    /// The application that the store must read.
    pub fn application_id(&self) -> &OperationId {
        &self.id
    }

    /// How long the caller has asked to wait for this application's outcome, if they may.
    pub fn wait(&self, stored: &StoredApplication) -> Option<Duration> {
        (!self.wait.is_zero() && stored.is_worth_waiting_for() && self.may_see(stored)).then_some(self.wait)
    }

    /// Answers the call.
    pub fn decide(self, stored: Option<&StoredApplication>) -> Answer {
        let report =
            stored.filter(|stored| self.may_see(stored)).map(|stored| stored.report(self.rules, &self.id));
        self.recorder.answer(report.map(Box::new).map(CallResult::Application).ok_or(self.otherwise))
    }

    fn may_see(&self, stored: &StoredApplication) -> bool {
        stored.is_visible_in(self.recorder.session.as_ref())
    }
}
