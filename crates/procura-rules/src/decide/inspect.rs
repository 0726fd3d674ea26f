//! The decision on `get_operation`.

use serde_json::Value;

use super::{Answer, CallRecordBuilder, CallResult};
use crate::bank::StatusLookup;
use crate::operation::Operation;
use crate::token::AccessTokenWithGrant;
use crate::{Cleared, Code, OperationId, Refusal, Rules, arguments};

/// A call of `get_operation` that has passed its checks, and waits for the store to read that operation.
#[derive(Debug)]
pub struct OperationQuery<'r> {
    rules: &'r Rules,
    access: Box<AccessTokenWithGrant>,
    id: OperationId,
    includes_intent: bool,
    recorder: Box<CallRecordBuilder>,
}

/// One answer for another's operation and for none, so that ids cannot be probed.
fn not_found() -> Refusal {
    let text = "This agent has no operation with that id that it may see. Use the operation_id from an earlier answer.";
    Refusal::new(Code::NotFound, text)
}

impl<'r> OperationQuery<'r> {
    pub(super) fn begin(
        rules: &'r Rules,
        access: &AccessTokenWithGrant,
        sent: &Value,
        recorder: &CallRecordBuilder,
    ) -> Result<Self, Refusal> {
        let mut sent = arguments::object(sent)?;
        let id = sent.remove("operation_id");
        let includes_intent = sent.remove("include_intent").map_or(Some(false), |flag| flag.as_bool());
        let includes_intent =
            includes_intent.ok_or_else(|| arguments::invalid("`include_intent` must be true or false"))?;
        arguments::check_none_left(&sent)?;
        let Some(Value::String(id)) = id else {
            return Err(Refusal::new(Code::InvalidArguments, "`operation_id` is required, as a string."));
        };
        let id = OperationId::parse(&id).ok_or_else(not_found)?;
        Ok(Self {
            rules,
            access: Box::new(access.clone()),
            id,
            includes_intent,
            recorder: Box::new(recorder.clone()),
        })
    }

    /// The operation that the store must read.
    pub fn operation_id(&self) -> &OperationId {
        &self.id
    }

    /// A look-up of the operation's latest status at the bank, where the agent may see the operation and there is a way
    /// to find it.
    pub fn status_lookup(&self, operation: &Operation) -> Option<Cleared<StatusLookup>> {
        let cleared =
            operation.status_lookup(self.rules, self.recorder.now).filter(|_| self.may_see(operation))?;
        let (entry, lookup) = cleared.into_parts();
        Some(Cleared::new(self.recorder.entry_of(entry.event), lookup))
    }

    /// Answers the call. An operation that the caller may not see is answered as if there were none.
    pub fn decide(mut self, operation: Option<&Operation>) -> Answer {
        let operation = operation.filter(|operation| self.may_see(operation));
        self.recorder.record.operation = operation.map(|operation| operation.id().clone());
        let report = operation.map(|operation| {
            let mut report = operation.report(self.rules, self.recorder.now);
            report.intent = operation.layers().filter(|_| self.includes_intent).cloned();
            CallResult::from(report)
        });
        Answer {
            about: operation.cloned().map(Box::new),
            ..self.recorder.answer(report.ok_or_else(not_found))
        }
    }

    fn may_see(&self, operation: &Operation) -> bool {
        *operation.id() == self.id && operation.is_visible_to(self.rules, &self.access)
    }
}
