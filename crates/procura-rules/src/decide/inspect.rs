//! The decision on `get_operation`.

use serde_json::Value;

use super::{Answer, Cleared, Note, arguments};
use crate::bank::Enquiry;
use crate::operation::Operation;
use crate::token::Access;
use crate::{Code, OperationId, Refusal, Rules};

#[derive(Debug)]
pub struct Inspection<'r> {
    rules: &'r Rules,
    access: Box<Access>,
    id: OperationId,
    note: Box<Note>,
}

/// One answer for another's operation and for none, so that ids cannot be probed.
fn not_found() -> Refusal {
    let text = "This agent has no operation with that id that it may see. Use the operation_id from an earlier answer.";
    Refusal::new(Code::NotFound, text)
}

impl<'r> Inspection<'r> {
    pub(super) fn begin(
        rules: &'r Rules,
        access: &Access,
        sent: &Value,
        note: &Note,
    ) -> Result<Self, Refusal> {
        let mut sent = arguments::object(sent)?;
        let id = sent.remove("operation_id");
        arguments::check_none_left(&sent)?;
        let Some(Value::String(id)) = id else {
            return Err(Refusal::new(Code::InvalidArguments, "`operation_id` is required, as a string."));
        };
        let id = OperationId::parse(&id).ok_or_else(not_found)?;
        Ok(Self { rules, access: Box::new(access.clone()), id, note: Box::new(note.clone()) })
    }

    pub fn operation_id(&self) -> &OperationId {
        &self.id
    }

    /// A look-up of the bank's latest word, where the agent may see the operation and there can be one.
    pub fn enquiry(&self, operation: &Operation) -> Option<Cleared<Enquiry<'r>>> {
        let cleared = operation.enquiry(self.rules, self.note.now).filter(|_| self.may_see(operation))?;
        let (entry, enquiry) = cleared.into_parts();
        Some(Cleared::new(self.note.entry_of(entry.event), enquiry))
    }

    pub fn decide(mut self, operation: Option<&Operation>) -> Answer {
        let operation = operation.filter(|operation| self.may_see(operation));
        self.note.record.operation = operation.map(|operation| operation.id().clone());
        let report = operation.map(|operation| operation.report(self.rules, self.note.now));
        Answer { about: operation.cloned().map(Box::new), ..self.note.answer(report.ok_or_else(not_found)) }
    }

    /// An operation outlives its grant, and shows only to one that could ask for it today.
    fn may_see(&self, operation: &Operation) -> bool {
        let grant = &self.access.grant;
        let in_reach = |(name, action)| {
            let arguments = operation.arguments(self.rules, name, action).ok()?;
            let has_scope = self.access.scopes().contains(action.scope()?);
            Some(has_scope && arguments.check_accounts(action, &grant.accounts).is_ok())
        };
        *operation.id() == self.id
            && operation.is_of(grant)
            && self.rules.catalog.action(operation.action().as_str()).and_then(in_reach) == Some(true)
    }
}
