//! The events of a conversation, in the form in which agents read them (PAP 8.4, 8.5 and 8.7).

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::secrets;
use crate::{ConversationId, text};

/// The most that one message may hold, as JSON.
pub(super) const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// One entry in a conversation's ordered list of events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConversationEvent {
    /// The event's id, which is also the cursor for reading what follows it.
    pub id: String,
    /// When it happened.
    pub created_at: Timestamp,
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
}

/// What an event says has happened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum EventKind {
    /// One side wrote a message.
    Message {
        /// The message.
        message: Box<Message>,
    },
    /// The state changed, and is now this.
    State(ConversationState),
    /// The bank needs a sign-in with these scopes (PAP 8.11).
    Authorization {
        /// Always `insufficient_scope`.
        error: String,
        /// The scopes, separated by spaces.
        scope: String,
    },
    /// The bank asks to talk with the user directly (PAP 8.10).
    UserRequested {
        /// Why, in a few words.
        reason: String,
    },
    /// A Direct Conversation that is linked to this one opened.
    DirectOpened {
        /// The Direct Conversation.
        conversation_id: ConversationId,
    },
    /// That Direct Conversation closed.
    DirectClosed {
        /// The Direct Conversation.
        conversation_id: ConversationId,
    },
}

/// Who handles the bank's side of a conversation, and whether it is over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConversationState {
    /// Whether the bank is looking for a person to join.
    pub handoff: Handoff,
    /// Who answers for the bank.
    pub responder: AuthorType,
    /// Whether it takes no more messages.
    pub closed: bool,
}

/// Whether the bank is looking for a person to join a conversation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handoff {
    /// It is not.
    #[default]
    None,
    /// It is.
    Pending,
}

/// Whether an AI or a person writes (PAP 8.8).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AuthorType {
    /// An AI, or another program.
    #[default]
    Agent,
    /// A person, in their own words.
    Human,
}

/// The side that a message comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    /// The agent, or its user.
    User,
    /// The bank.
    Company,
}

/// Who wrote a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Author {
    /// Whether that was an AI or a person. On the user's side this is only the agent's word.
    #[serde(rename = "type")]
    pub kind: AuthorType,
    /// The name that one of the bank's authors has chosen to show.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// A message from either side.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// The id of the agent's request, or one that the bank chose.
    pub id: String,
    /// The side that it came from.
    pub role: Side,
    /// Who wrote it.
    pub author: Author,
    /// The latest of the agent's requests that the bank's assistant had taken into account.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_of_request: Option<String>,
    /// The last cursor that the agent had read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_of_cursor: Option<String>,
    /// The message in natural language.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Structured details.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Map<String, Value>>,
    /// Changes to what the bank knows of the user's situation. A null member clears that fact.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<Map<String, Value>>,
}

/// A message that is within its bounds, and has no hidden text and no secret. Only such a one enters a conversation.
#[derive(Clone, Debug)]
pub(crate) struct CheckedMessage(pub(super) Message);

impl Message {
    /// A message with no content yet.
    pub(super) fn empty(id: String, role: Side, kind: AuthorType) -> Self {
        let author = Author { kind, name: None };
        Self {
            id,
            role,
            author,
            as_of_request: None,
            as_of_cursor: None,
            text: None,
            data: None,
            context: None,
        }
    }

    /// The error is a sentence for whoever sent the message, and quotes none of it.
    pub(super) fn check(mut self) -> Result<CheckedMessage, String> {
        if self.size() > MAX_MESSAGE_BYTES {
            return Err("A message holds at most 16 KiB. Send it in parts.".to_owned());
        }
        // A person reads while they type, so what they had seen is not known (PAP 8.4).
        if self.author.kind == AuthorType::Human {
            self.as_of_request = None;
            self.as_of_cursor = None;
        }
        // A model on either side would read what a person at the screen could not.
        self.text = self.text.as_deref().map(text::visible).filter(|text| !text.trim().is_empty());
        self.data = self.data.map(visible_members);
        self.context = self.context.map(visible_members);

        self.text.as_deref().map_or(Ok(()), secrets::check_text)?;
        self.data.iter().chain(&self.context).try_for_each(secrets::check_members)?;
        Ok(CheckedMessage(self))
    }

    /// Whether it says anything. One that has only `context` does not, and needs no reply.
    pub(super) fn has_content(&self) -> bool {
        self.text.is_some() || self.data.is_some()
    }

    pub(super) fn size(&self) -> usize {
        serde_json::json!(self).to_string().len()
    }
}

/// The depth of the recursion is bounded by the JSON parser's.
fn visible_members(members: Map<String, Value>) -> Map<String, Value> {
    fn visible(value: Value) -> Value {
        match value {
            Value::String(string) => text::visible(&string).into(),
            Value::Array(items) => items.into_iter().map(visible).collect(),
            Value::Object(members) => visible_members(members).into(),
            other => other,
        }
    }
    members.into_iter().map(|(name, value)| (text::visible(&name), visible(value))).collect()
}

impl ConversationEvent {
    /// The event in a sentence or two, for staff and for a package's report.
    pub fn in_words(&self) -> String {
        match &self.kind {
            EventKind::Message { message } => {
                let parts = [
                    message.text.as_ref().map(|text| format!("“{text}”")),
                    message.data.as_ref().map(|data| format!("Data: {}", Value::from(data.clone()))),
                    message.context.as_ref().map(|facts| format!("Context: {}", Value::from(facts.clone()))),
                ];
                format!("{}: {}", message.writer(), Vec::from_iter(parts.into_iter().flatten()).join(" "))
            }
            EventKind::State(state) => state.in_words().to_owned(),
            EventKind::Authorization { scope, .. } => format!("The bank asked for a sign-in with {scope}."),
            EventKind::UserRequested { reason } => {
                format!("The bank asked to talk with the customer directly: “{reason}”")
            }
            EventKind::DirectOpened { conversation_id } => {
                format!(
                    "The agent opened {conversation_id}, for the customer to talk with the bank directly."
                )
            }
            EventKind::DirectClosed { conversation_id } => format!("{conversation_id} was closed."),
        }
    }
}

impl Message {
    /// Who wrote it, in words.
    pub fn writer(&self) -> &'static str {
        match (self.role, self.author.kind) {
            (Side::User, AuthorType::Agent) => "The agent wrote",
            (Side::User, AuthorType::Human) => "The agent passed these on as its user's own words",
            (Side::Company, AuthorType::Agent) => "The bank's assistant wrote",
            (Side::Company, AuthorType::Human) => "A person at the bank wrote",
        }
    }
}

impl ConversationState {
    /// Whether a person at the bank has the conversation, or is being looked for.
    pub fn is_for_person(&self) -> bool {
        self.handoff == Handoff::Pending || self.responder == AuthorType::Human
    }

    /// The state as a sentence.
    pub fn in_words(&self) -> &'static str {
        match self {
            Self { closed: true, .. } => "The conversation is closed.",
            Self { handoff: Handoff::Pending, .. } => "The conversation waits for a person at the bank.",
            Self { responder: AuthorType::Human, .. } => "A person at the bank has the conversation.",
            Self { responder: AuthorType::Agent, .. } => "The bank's assistant has the conversation.",
        }
    }
}
