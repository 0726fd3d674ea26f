//! The decision on `get_operation`.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::signed_in_call::{SignedInCall, operation_not_found, read_arguments};
use super::{Answer, ApplicationQuery, CallRecordBuilder, CallResult};
use crate::bank::StatusLookup;
use crate::catalog::MAX_WAIT_SECS;
use crate::operation::Operation;
use crate::record::{Event, RecordEntry};
use crate::{Cleared, OperationId, Refusal, Rules};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct SentArguments {
    operation_id: String,
    #[serde(default)]
    wait_seconds: u64,
    #[serde(default)]
    include_receipt: bool,
    #[serde(default)]
    include_intent: bool,
}

/// A call of `get_operation` that has passed its checks, and waits for the store to read that operation.
#[derive(Debug)]
pub struct OperationQuery<'r> {
    call: SignedInCall<'r>,
    id: OperationId,
    sent: SentArguments,
}

/// A wait for an operation's outcome, after which the call is decided anew.
#[derive(Debug)]
pub struct OperationWait {
    /// The record that must be committed before the wait begins.
    pub entry: RecordEntry,
    /// The operation to watch.
    pub operation: OperationId,
    /// How long to wait at most.
    pub at_most: Duration,
}

impl SentArguments {
    fn wait(&self) -> Duration {
        Duration::from_secs(self.wait_seconds.min(MAX_WAIT_SECS))
    }
}

/// Decides `get_operation` for a caller who is signed out, and so can ask only about an application.
pub(super) fn signed_out<'r>(
    rules: &'r Rules,
    sent: &Value,
    recorder: &CallRecordBuilder,
) -> Result<ApplicationQuery<'r>, Refusal> {
    let sent: SentArguments = read_arguments(sent)?;
    let otherwise = Refusal::sign_in_required();
    let id = OperationId::parse(&sent.operation_id).ok_or_else(|| otherwise.clone())?;
    Ok(ApplicationQuery { rules, id, wait: sent.wait(), otherwise, recorder: recorder.clone() })
}

impl<'r> OperationQuery<'r> {
    /// The same call, for an id that is no operation's. An applicant's agent may have signed in since.
    pub fn about_application(self) -> ApplicationQuery<'r> {
        let SignedInCall { rules, recorder, .. } = self.call;
        ApplicationQuery {
            rules,
            id: self.id,
            wait: self.sent.wait(),
            otherwise: operation_not_found(),
            recorder: *recorder,
        }
    }

    pub(super) fn begin(call: SignedInCall<'r>, sent: &Value) -> Result<Self, Refusal> {
        let sent: SentArguments = read_arguments(sent)?;
        let id = OperationId::parse(&sent.operation_id).ok_or_else(operation_not_found)?;
        Ok(Self { call, id, sent })
    }

    /// The operation that the store must read.
    pub fn operation_id(&self) -> &OperationId {
        &self.id
    }

    /// The wait that the agent has asked for, if it may see the operation and that may soon have an outcome.
    pub fn wait(&self, operation: &Operation) -> Option<OperationWait> {
        let waits = self.sent.wait_seconds > 0 && operation.is_worth_waiting_for(self.call.now());
        (waits && self.may_see(operation)).then(|| {
            let recorder = &self.call.recorder;
            let event =
                Event::Lookup { action: recorder.record.action.clone(), operation: Some(self.id.clone()) };
            OperationWait {
                entry: recorder.entry_of(event),
                operation: self.id.clone(),
                at_most: self.sent.wait(),
            }
        })
    }

    /// A look-up of the operation's latest status at the bank, where the agent may see the operation and there is a way
    /// to find it.
    pub fn status_lookup(&self, operation: &Operation) -> Option<Cleared<StatusLookup>> {
        let cleared = operation.status_lookup(self.call.rules, self.call.now());
        let (entry, lookup) = cleared.filter(|_| self.may_see(operation))?.into_parts();
        Some(Cleared::new(self.call.recorder.entry_of(entry.event), lookup))
    }

    /// Answers the call. An operation that the caller may not see is answered as if there were none.
    pub fn decide(mut self, operation: Option<&Operation>) -> Answer {
        let operation = operation.filter(|operation| self.may_see(operation));
        self.call.recorder.record.operation = operation.map(|operation| operation.id().clone());
        let report = operation.map(|operation| {
            let mut report = operation.report(self.call.rules, self.call.now());
            report.receipt = operation.current_receipt().filter(|_| self.sent.include_receipt).cloned();
            report.intent = operation.layers().filter(|_| self.sent.include_intent).cloned();
            CallResult::from(report)
        });
        Answer {
            about: operation.cloned().map(Box::new),
            ..self.call.answer(report.ok_or_else(operation_not_found))
        }
    }

    fn may_see(&self, operation: &Operation) -> bool {
        *operation.id() == self.id && self.call.may_see(operation)
    }
}
