//! The two tools by which an agent that does not speak PAP's conversations writes to the bank.

use serde_json::json;

use super::access_tools::{arguments, own_tool, text};
use super::{CatalogFile, Effect, MAX_WAIT_SECS, Tool};

/// The name of the action that sends the bank a message, asks for a person, or closes a conversation.
pub const MESSAGE_BANK: &str = "message_bank";
/// The name of the action that reads a conversation.
pub const READ_CONVERSATION: &str = "read_conversation";

/// How long [`MESSAGE_BANK`] waits for the assistant's reply, unless it is told otherwise.
pub(crate) const DEFAULT_REPLY_WAIT_SECS: u64 = 10;

/// A catalog that declares an action under one of these names keeps its own.
pub(super) fn all(file: &CatalogFile) -> impl Iterator<Item = Tool> {
    [message_bank(), read_conversation()]
        .into_iter()
        .filter(|tool| !file.actions.contains_key(tool.name.as_str()))
}

fn message_bank() -> Tool {
    let properties = json!({
        "text": { "type": "string", "maxLength": 4000 },
        "conversation_id": text("Leave it out to start a conversation."),
        "from_customer": { "type": "boolean", "description": "True only if the text is the customer's own words." },
        "person": { "type": "string", "enum": ["request", "cancel"], "description": "Ask for a person, or stop asking." },
        "close": { "type": "boolean" },
        "wait_seconds": { "type": "integer", "minimum": 0 },
        "idempotency_key": { "type": "string", "maxLength": 255 },
    });
    let description = "Asks the bank a question that no other tool answers, or reaches a person there, and gives the \
                       reply. It does nothing to an account. Never send a password, a code or a token.";
    Tool {
        signed_in: false,
        changes: Effect::Reversible,
        input_schema: arguments(&properties, &[]),
        ..own_tool(MESSAGE_BANK, "Write to the bank", description)
    }
}

fn read_conversation() -> Tool {
    let wait = format!("Wait up to this long for news, {MAX_WAIT_SECS} at most.");
    let properties = json!({
        "conversation_id": text("Leave it out for your latest."),
        "cursor": text("From the last answer, to read only what is new."),
        "wait_seconds": { "type": "integer", "minimum": 0, "description": wait },
    });
    Tool {
        signed_in: false,
        input_schema: arguments(&properties, &[]),
        ..own_tool(READ_CONVERSATION, "Read a conversation", "Reads the bank's replies to message_bank.")
    }
}
