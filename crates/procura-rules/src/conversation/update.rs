//! The changes that a conversation goes through, and the events that tell of each.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::event::{CheckedMessage, MAX_MESSAGE_BYTES};
use super::{
    AuthorType, Conversation, ConversationEvent, ConversationState, EventKind, Handoff, Post, REPLY_WITHIN,
    UsedAccount,
};
use crate::customer::CustomerProfile;
use crate::grant::Grant;
use crate::session::PapSession;
use crate::token::AccessTokenWithGrant;
use crate::{Code, Refusal, Rules};

/// How many requests an agent may make in one conversation, and how large their messages may be in all. Anybody can
/// start one, so they are smaller before a sign-in.
const SIGNED_OUT_ROOM: (u32, usize) = (50, 64 << 10);
const SIGNED_IN_ROOM: (u32, usize) = (500, 1 << 20);
/// An assistant that has fallen further behind than this is taken to have seen the latest message.
const EARLIER_MESSAGES_KEPT: usize = 8;

/// A conversation as the store has it.
#[derive(Clone, Debug)]
pub struct StoredConversation {
    /// The conversation.
    pub conversation: Conversation,
    /// Its events so far, if it is about to use an account for the first time. They then join that account's records.
    pub unrecorded: Vec<ConversationEvent>,
}

/// A conversation, with what has been done to it since it was read.
#[derive(Clone, Debug)]
pub struct ChangedConversation {
    /// The conversation as it now is.
    pub conversation: Conversation,
    /// Its new events, in order. They are its last.
    pub events: Vec<ConversationEvent>,
    /// The conversation as it was read. A new one has none.
    before: Option<Conversation>,
    unrecorded: Vec<ConversationEvent>,
    /// Whether the agent has said something that the bank should answer.
    calls_for_reply: bool,
    now: Timestamp,
}

/// One step in a conversation. A parent and its open Direct Conversation change together.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConversationUpdate {
    pub(super) main: ChangedConversation,
    relative: Option<ChangedConversation>,
    pub(super) has_assistant: bool,
}

impl ChangedConversation {
    fn of(StoredConversation { conversation, unrecorded }: StoredConversation, now: Timestamp) -> Self {
        Self { before: Some(conversation.clone()), unrecorded, ..Self::begun(conversation, now) }
    }

    fn begun(conversation: Conversation, now: Timestamp) -> Self {
        Self {
            conversation,
            events: Vec::new(),
            before: None,
            unrecorded: Vec::new(),
            calls_for_reply: false,
            now,
        }
    }

    /// Adds an event, and returns its id.
    pub(super) fn push(&mut self, kind: EventKind) -> String {
        let conversation = &mut self.conversation;
        conversation.length = conversation.length.saturating_add(1);
        conversation.updated_at = self.now;
        let id = conversation.cursor(conversation.length);
        self.events.push(ConversationEvent { id: id.clone(), created_at: self.now, kind });
        id
    }

    /// Every change of the state adds an event with all of it (PAP 8.7).
    pub(super) fn set_state(&mut self, handoff: Handoff, responder: AuthorType) {
        let state = ConversationState { handoff, responder, ..self.conversation.state };
        if state != self.conversation.state {
            // Its place in the staff's queue is from when it began to wait, however often the agent writes meanwhile.
            let waited = self.conversation.unanswered_since.unwrap_or(self.now);
            self.conversation.unanswered_since = (handoff == Handoff::Pending).then_some(waited);
            self.conversation.state = state;
            self.push(EventKind::State(state));
        }
    }

    /// It changes nothing if a person has the conversation already (PAP 8.9).
    pub(super) fn look_for_person(&mut self) {
        if self.conversation.state.responder == AuthorType::Agent {
            self.set_state(Handoff::Pending, AuthorType::Agent);
        }
    }

    pub(super) fn await_assistant(&mut self) {
        self.conversation.reply_due = Some(self.now + REPLY_WITHIN);
    }

    fn close(&mut self) {
        let conversation = &mut self.conversation;
        conversation.state = ConversationState { handoff: Handoff::None, closed: true, ..conversation.state };
        conversation.reply_due = None;
        conversation.awaits_greeting = false;
        conversation.unanswered_since = None;
        let state = conversation.state;
        self.push(EventKind::State(state));
    }

    /// The events that go into the customer's records. Those from before a sign-in go in when it happens.
    pub(crate) fn events_to_record(&self) -> impl Iterator<Item = &ConversationEvent> {
        self.unrecorded.iter().chain(&self.events).filter(|_| self.conversation.account.is_some())
    }

    /// The body of the webhook that tells the bank of this change, unless there is nothing to tell.
    pub fn webhook(&self) -> Option<Value> {
        let has_other_access =
            self.before.as_ref().is_none_or(|before| before.account != self.conversation.account);
        (has_other_access || !self.events.is_empty()).then(|| {
            let mut data = self.conversation.describe();
            data.insert("events".to_owned(), json!(self.events));
            let is_question = self.calls_for_reply && !self.conversation.state.closed;
            let kind = if is_question { "conversation.message" } else { "conversation.updated" };
            json!({ "type": kind, "timestamp": self.now, "data": data })
        })
    }
}

impl ConversationUpdate {
    /// Begins a step in a stored conversation. `relative` is the one that [`Conversation::relative`] names.
    pub fn of(
        rules: &Rules,
        stored: StoredConversation,
        relative: Option<StoredConversation>,
        now: Timestamp,
    ) -> Self {
        Self {
            main: ChangedConversation::of(stored, now),
            relative: relative.map(|relative| ChangedConversation::of(relative, now)),
            has_assistant: rules.has_assistant(),
        }
    }

    pub(crate) fn of_new(rules: &Rules, session: Option<PapSession>, now: Timestamp) -> Self {
        let conversation = Conversation::new(session, None, now);
        let mut update =
            Self::of(rules, StoredConversation { conversation, unrecorded: Vec::new() }, None, now);
        update.main.before = None;
        update
    }

    /// The conversation that the step is about, as it now is.
    pub fn conversation(&self) -> &Conversation {
        &self.main.conversation
    }

    /// Each conversation that has changed, and so must be stored.
    pub fn changed(&self) -> impl Iterator<Item = &ChangedConversation> {
        let both = self.relative.iter().chain([&self.main]);
        both.filter(|changed| changed.before.as_ref() != Some(&changed.conversation))
    }

    /// See [`Conversation::narrow_to`].
    pub fn narrow_to(&mut self, rules: &Rules, grant: &Grant) {
        self.main.conversation.narrow_to(rules, grant, self.main.now);
    }

    /// Notes who is calling. A signed-in request makes the conversation that account's (PAP 8.2).
    pub(crate) fn continue_as(
        &mut self,
        rules: &Rules,
        session: Option<&PapSession>,
        signed_in: Option<(&AccessTokenWithGrant, &CustomerProfile)>,
    ) {
        for ChangedConversation { conversation, now, .. } in self.relative.iter_mut().chain([&mut self.main])
        {
            // One that has ended with its grant stays as it was, whichever later sign-in reads it.
            if conversation.state.closed && conversation.account.is_some() {
                continue;
            }
            conversation.session = session.cloned().or(conversation.session.take());
            if let Some((access, customer)) = signed_in {
                let is_open = |id: &&_| customer.accounts().contains_key(*id);
                conversation.account = Some(UsedAccount {
                    customer: access.grant.customer.clone(),
                    grant: access.grant.id.clone(),
                    agent: access.grant.agent.clone(),
                    scopes: rules.usable_scopes(&access.grant, &access.scopes(), *now),
                    accounts: access.grant.accounts.keys().filter(is_open).cloned().collect(),
                });
            }
        }
    }

    /// Opens a Direct Conversation of this one, and makes the step about that (PAP 8.10).
    pub(crate) fn open_direct(&mut self, invitation: Option<&str>) -> Result<(), Refusal> {
        let parent = &self.main.conversation;
        if invitation.is_some_and(|invitation| !parent.invitations.contains_key(invitation)) {
            let text = "`user_requested_event_id` names no user_requested event of that conversation.";
            return Err(Refusal::invalid_request(text));
        }
        if parent.parent.is_some() {
            return Err(Refusal::invalid_request("A Direct Conversation cannot have one of its own."));
        }
        self.check_open()?;

        let now = self.main.now;
        let parent = &mut self.main.conversation;
        let direct = Conversation {
            account: parent.account.clone(),
            context: parent.context.clone(),
            ..Conversation::new(parent.session.clone(), Some(parent.id.clone()), now)
        };
        let is_for_person = parent.state.is_for_person();
        parent.direct = Some(direct.id.clone());
        parent
            .invitations
            .extend(invitation.map(|invitation| (invitation.to_owned(), Some(direct.id.clone()))));
        self.main.push(EventKind::DirectOpened { conversation_id: direct.id.clone() });
        self.relative = Some(std::mem::replace(&mut self.main, ChangedConversation::begun(direct, now)));
        if is_for_person {
            self.main.look_for_person();
        }
        Ok(())
    }

    /// Does what the agent asks. Returns whether the request is to be remembered.
    pub(crate) fn take(&mut self, post: Post) -> Result<bool, Refusal> {
        let conversation = &mut self.main.conversation;
        let (requests, bytes) = if conversation.account.is_some() { SIGNED_IN_ROOM } else { SIGNED_OUT_ROOM };
        let size = post.message.as_ref().map_or(0, |message| message.0.size());
        let has_room = conversation.requests < requests && conversation.bytes.saturating_add(size) <= bytes;
        conversation.requests = conversation.requests.saturating_add(has_room.into());
        conversation.bytes = conversation.bytes.saturating_add(size);

        // A close is taken at any time (PAP 8.12).
        if post.message.is_some() || post.handoff.is_some() {
            self.check_open()?;
            if !has_room {
                let text = "This conversation is as long as the bank keeps one. Close it, and start another.";
                return Err(Refusal::new(Code::OverLimit, text));
            }
        }
        match post.message {
            Some(message) => self.add_message(message)?,
            None if self.main.before.is_none() => {
                self.main.conversation.awaits_greeting = true;
                self.call_for_reply();
            }
            None => {}
        }
        let Conversation { owes_reply, reply_due, .. } = self.main.conversation;
        match post.handoff {
            Some(Handoff::Pending) => self.main.look_for_person(),
            // Where nobody else would answer, the bank keeps looking, as it may (PAP 8.9).
            Some(Handoff::None) if self.has_assistant && (!owes_reply || reply_due.is_some()) => {
                self.main.set_state(Handoff::None, self.main.conversation.state.responder);
            }
            _ => {}
        }
        if post.closes {
            self.close();
        }
        Ok(has_room)
    }

    fn check_open(&self) -> Result<(), Refusal> {
        let conversation = &self.main.conversation;
        if conversation.state.closed {
            return Err(Refusal::new(
                Code::ConversationClosed,
                "That conversation is closed. Start a new one.",
            ));
        }
        conversation.direct.as_ref().map_or(Ok(()), |direct| Err(Refusal::direct_conversation_open(direct)))
    }

    fn add_message(&mut self, CheckedMessage(message): CheckedMessage) -> Result<(), Refusal> {
        let conversation = &mut self.main.conversation;
        // Facts that are left out keep their values, and null clears one (PAP 8.4).
        conversation.context.extend(message.context.clone().unwrap_or_default());
        conversation.context.retain(|_, fact| !fact.is_null());
        if json!(conversation.context).to_string().len() > MAX_MESSAGE_BYTES {
            return Err(Refusal::invalid_request(
                "The context holds at most 16 KiB. Clear some of it with null.",
            ));
        }
        let asks = message.has_content().then(|| message.id.clone());
        self.main.push(EventKind::Message { message: Box::new(message) });
        if let Some(id) = asks {
            let conversation = &mut self.main.conversation;
            if let Some((earlier, _)) = conversation.latest_message.replace((id, conversation.length)) {
                conversation.earlier_messages.insert(0, earlier);
                conversation.earlier_messages.truncate(EARLIER_MESSAGES_KEPT);
            }
            self.call_for_reply();
        }
        Ok(())
    }

    fn call_for_reply(&mut self) {
        let main = &mut self.main;
        main.calls_for_reply = true;
        main.conversation.owes_reply = true;
        main.conversation.unanswered_since.get_or_insert(main.now);
        if !self.has_assistant {
            main.look_for_person();
        } else if main.conversation.state.responder == AuthorType::Agent
            && main.conversation.reply_due.is_none()
        {
            main.await_assistant();
        }
    }

    /// Closes the conversation, unless it is closed. A parent takes its Direct Conversation with it (PAP 8.10).
    pub fn close(&mut self) {
        if self.main.conversation.state.closed {
            return;
        }
        let is_direct = self.main.conversation.parent.is_some();
        if let Some(relative) = &mut self.relative {
            let (parent, direct) =
                if is_direct { (relative, &mut self.main) } else { (&mut self.main, relative) };
            direct.close();
            parent.conversation.direct = None;
            parent.push(EventKind::DirectClosed { conversation_id: direct.conversation.id.clone() });
        }
        if !self.main.conversation.state.closed {
            self.main.close();
        }
    }

    /// Does what has come due: closes a conversation that has run out, or asks for a person where the assistant has not
    /// replied in time.
    pub fn catch_up(&mut self) {
        let now = self.main.now;
        if self.main.conversation.closes_at().is_some_and(|at| at <= now) {
            self.close();
        } else if self.main.conversation.reply_due.take_if(|due| *due <= now).is_some() {
            self.main.look_for_person();
        }
    }
}
