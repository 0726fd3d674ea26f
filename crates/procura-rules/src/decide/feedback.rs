//! An agent's report of a task that it could not do (PAP 9.3).

use jiff::Timestamp;
use serde_json::Value;

use super::Caller;
use crate::record::{Actors, Event, RecordEntry};
use crate::{Refusal, text};

/// The record of a report. It names the session and no customer, since it is about the task.
pub fn feedback(caller: &Caller, sent: &Value, now: Timestamp) -> Result<RecordEntry, Refusal> {
    let member = |name: &str, max_chars: usize| {
        let sent = sent.get(name).and_then(Value::as_str).filter(|text| text.chars().count() <= max_chars);
        let plain = sent.map(|text| text::line(text, max_chars)).filter(|text| !text.is_empty());
        plain.ok_or_else(|| {
            Refusal::invalid_request(format!("A report needs `{name}`, of 1 to {max_chars} characters."))
        })
    };
    let event = Event::Feedback { task: member("task", 200)?, description: member("description", 2000)? };
    Ok(RecordEntry::new(Actors::SignedOut, event, now).in_session(caller.session.clone()))
}
