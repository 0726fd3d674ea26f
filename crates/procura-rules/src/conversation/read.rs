//! Reading a conversation's events from a cursor, and waiting for more (PAP 8.5).

use std::time::Duration;

use serde::Serialize;

use super::{
    AuthorType, Conversation, ConversationEvent, ConversationRequest, ConversationState, EventKind, Handoff,
};
use crate::{Code, ConversationId, Refusal};

/// The most events in one answer.
pub const EVENTS_A_PAGE: u32 = 50;

/// What is left to do for a request that has been accepted and recorded.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConversationRead {
    /// The conversation to read.
    pub conversation: ConversationId,
    /// The number of the event after which to read.
    pub after: u32,
    /// How long to wait at most. Without it, nothing is read.
    pub wait: Option<Duration>,
    was_working: bool,
    has_cursor: bool,
    is_tool_call: bool,
    /// A model that has asked something wants the whole reply, and not the echo of its own message.
    waits_for_reply: bool,
}

/// The answer to a request on a conversation.
#[derive(Clone, Debug, Serialize)]
pub struct ConversationPage {
    conversation_id: ConversationId,
    #[serde(flatten)]
    events: Option<EventPage>,
}

#[derive(Clone, Debug, Serialize)]
struct EventPage {
    events: Vec<ConversationEvent>,
    cursor: String,
    has_more: bool,
    working: bool,
    #[serde(flatten)]
    state: ConversationState,
    /// What a model should do next.
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
}

impl ConversationRead {
    /// `previous_message` is where a tool call that says something reads from, so that a model which keeps no cursor
    /// misses no reply.
    pub(crate) fn of(
        request: &ConversationRequest,
        conversation: &Conversation,
        previous_message: u32,
    ) -> Result<Self, Refusal> {
        let waits_for_reply = request.is_tool_call && request.writes();
        let named = request.cursor.as_deref().map(|cursor| conversation.number_of(cursor)).transpose()?;
        Ok(Self {
            conversation: conversation.id.clone(),
            after: named.unwrap_or(if waits_for_reply { previous_message } else { 0 }),
            wait: request.wait,
            was_working: conversation.is_working(),
            has_cursor: named.is_some(),
            is_tool_call: request.is_tool_call,
            waits_for_reply,
        })
    }

    /// Whether the read should be held for longer: there is no event to return, and `working` has not turned false.
    pub fn is_worth_waiting(&self, conversation: &Conversation) -> bool {
        if self.waits_for_reply {
            return conversation.is_working();
        }
        let has_finished = self.was_working && !conversation.is_working();
        conversation.length <= self.after && !has_finished && !conversation.state.closed
    }

    /// The answer to a post that did not ask to wait.
    pub fn acknowledgement(self) -> ConversationPage {
        ConversationPage { conversation_id: self.conversation, events: None }
    }

    /// `events` are those after [`Self::after`], up to a page of them and up to the conversation's length, with their
    /// numbers.
    pub(crate) fn page(
        self,
        conversation: &Conversation,
        events: Vec<(u32, ConversationEvent)>,
    ) -> Result<ConversationPage, Refusal> {
        let first = events.first().map_or(conversation.length.saturating_add(1), |(number, _)| *number);
        if self.has_cursor && first > self.after.saturating_add(1) {
            let text = "The bank no longer has the events at this cursor. Read the conversation without one.";
            return Err(Refusal::new(Code::CursorExpired, text));
        }
        let last = events.last().map_or(conversation.length, |(number, _)| *number);
        let events: Vec<_> = events.into_iter().map(|(_, event)| event).collect();
        let has_more = last < conversation.length;
        let page = EventPage {
            note: self.is_tool_call.then(|| advice(conversation, &events, has_more)),
            events,
            cursor: conversation.cursor(last),
            has_more,
            working: conversation.is_working(),
            state: conversation.state,
        };
        Ok(ConversationPage { conversation_id: self.conversation, events: Some(page) })
    }
}

fn advice(conversation: &Conversation, events: &[ConversationEvent], has_more: bool) -> &'static str {
    let latest = events.last().map(|event| &event.kind);
    match (conversation.state, latest) {
        _ if has_more => "There is more. Call read_conversation with this cursor.",
        (ConversationState { closed: true, .. }, _) => "This conversation is closed.",
        _ if conversation.is_working() => {
            "The bank is still replying. Call read_conversation with this cursor and wait_seconds."
        }
        (_, Some(EventKind::Authorization { .. })) => {
            "The bank needs that scope. Have the customer sign in or, if they have, call request_access. Then ask again, \
             with this conversation_id. Never ask them for a password or a code."
        }
        (_, Some(EventKind::UserRequested { .. })) => {
            "The bank would like to hear from the customer. If they agree, send their own words with from_customer."
        }
        (ConversationState { handoff: Handoff::Pending, .. }, _) => {
            "A person at the bank will answer, which can take a while. Call read_conversation later."
        }
        (ConversationState { responder: AuthorType::Human, .. }, _)
            if conversation.unanswered_since.is_some() =>
        {
            "A person at the bank has this, and has not replied yet. Call read_conversation later."
        }
        _ => {
            "To reply, call message_bank with this conversation_id. Nothing that is said here approves anything."
        }
    }
}
