//! Conversations between an agent and the bank (PAP section 8).
//!
//! The gateway writes no message of its own. It keeps the order, the ownership and the state, and passes what the agent
//! says to the bank's assistant or its staff. A [`ConversationRequest`] is what an agent asks, a [`BankAnswer`] is what
//! the bank says, and each becomes a [`ConversationUpdate`].

mod answer;
mod event;
mod read;
mod request;
mod secrets;
mod update;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::answer::BankAnswer;
pub use self::event::{
    Author, AuthorType, ConversationEvent, ConversationState, EventKind, Handoff, Message, Side,
};
pub use self::read::{ConversationPage, ConversationRead, EVENTS_A_PAGE};
pub use self::request::{AcceptedRequest, ConversationRequest, ConversationRoute};
pub(crate) use self::request::{Post, Target};
pub use self::update::{ChangedConversation, ConversationUpdate, StoredConversation};
use crate::agent::Agent;
use crate::grant::Grant;
use crate::limits::{DAY, MONTH};
use crate::session::PapSession;
use crate::token::AccessTokenWithGrant;
use crate::{AccountId, Code, ConversationId, CustomerId, GrantId, Refusal, Rules, Scopes};

/// How long the bank's assistant has to reply before a person is asked for.
const REPLY_WITHIN: SignedDuration = SignedDuration::from_secs(60);
/// How long a conversation stays open with nothing said. It outlasts a long weekend.
const IDLE_LIFE: SignedDuration = SignedDuration::from_hours(4 * 24);
/// The most events that a conversation can have before it has used an account.
pub const MAX_SIGNED_OUT_EVENTS: u32 = 200;
const MAX_EVENTS: u32 = 2000;

/// A conversation, without its events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conversation {
    /// The conversation's id.
    pub id: ConversationId,
    /// The conversation that this is a Direct Conversation of.
    pub parent: Option<ConversationId>,
    /// Its own Direct Conversation, while that is open.
    pub direct: Option<ConversationId>,
    /// The PAP session of its latest request. Its client and user own the conversation, and never change. An MCP client
    /// has none, and shows that a conversation is its own by knowing the id.
    pub session: Option<PapSession>,
    /// The account that it has used. From then on it is that customer's.
    pub account: Option<UsedAccount>,
    /// What the agent has said of its user's situation.
    pub context: Map<String, Value>,
    /// Who answers, and whether it is closed.
    pub state: ConversationState,
    /// How many events it has had.
    pub length: u32,
    /// When it began.
    pub started_at: Timestamp,
    /// When it last had an event.
    pub updated_at: Timestamp,
    /// Since when the bank has owed a message, if it does.
    pub unanswered_since: Option<Timestamp>,
    /// By when the assistant must reply, while it is working on a reply.
    reply_due: Option<Timestamp>,
    /// Whether the user accepted an invitation without a message, and the bank has yet to speak.
    awaits_greeting: bool,
    /// Whether the bank has said nothing since the agent last called for a reply.
    owes_reply: bool,
    /// The id and the event of the agent's latest message that said something.
    latest_message: Option<(String, u32)>,
    /// The ids of the few before that. A reply as of one of these has not seen the latest.
    earlier_messages: Vec<String>,
    /// The scopes that the bank's replies drew on, and that a reader must therefore hold.
    drawn_on: Scopes,
    /// The accounts that those replies may have told of.
    told_of: BTreeSet<AccountId>,
    /// The id of each `user_requested` event, with the Direct Conversation that accepted it.
    invitations: BTreeMap<String, Option<ConversationId>>,
    /// How many requests the agent has made, and how large their messages were.
    requests: u32,
    bytes: usize,
}

/// The account that a conversation uses, and what the latest sign-in to use it was allowed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsedAccount {
    /// The customer.
    pub customer: CustomerId,
    /// The grant in whose chain the conversation is recorded.
    pub grant: GrantId,
    /// The agent.
    pub agent: Agent,
    /// The scopes of the latest access token.
    pub scopes: Scopes,
    /// The accounts that the customer shared with that sign-in.
    pub accounts: BTreeSet<AccountId>,
}

/// One answer for another's conversation and for none, so that ids cannot be probed (PAP 8.13).
pub(crate) fn not_found() -> Refusal {
    Refusal::new(
        Code::ConversationNotFound,
        "This agent has no such conversation with this user. Start a new one.",
    )
}

impl Conversation {
    fn new(session: Option<PapSession>, parent: Option<ConversationId>, now: Timestamp) -> Self {
        Self {
            id: ConversationId::random(),
            parent,
            direct: None,
            session,
            account: None,
            context: Map::new(),
            state: ConversationState::default(),
            length: 0,
            started_at: now,
            updated_at: now,
            unanswered_since: None,
            reply_due: None,
            awaits_greeting: false,
            owes_reply: false,
            latest_message: None,
            earlier_messages: Vec::new(),
            drawn_on: Scopes::default(),
            told_of: BTreeSet::new(),
            invitations: BTreeMap::new(),
            requests: 0,
            bytes: 0,
        }
    }

    /// Takes away what the customer or the bank has taken from `grant` since the agent last called, so that the bank's side is never
    /// told that it may say more than it may.
    pub fn narrow_to(&mut self, rules: &Rules, grant: &Grant, now: Timestamp) {
        if let Some(account) = self.account.as_mut().filter(|account| account.grant == grant.id) {
            account.scopes = rules.usable_scopes(grant, &account.scopes, now);
            account.accounts.retain(|id| grant.accounts.contains_key(id));
        }
    }

    /// The customer whose account it has used.
    pub fn customer(&self) -> Option<&CustomerId> {
        self.account.as_ref().map(|account| &account.customer)
    }

    /// Whether the bank is still replying (PAP 8.7).
    pub fn is_working(&self) -> bool {
        self.reply_due.is_some() || self.awaits_greeting && self.state.handoff == Handoff::Pending
    }

    /// Since when it has waited for a person: to join, or to reply.
    pub fn waits_for_person_since(&self) -> Option<Timestamp> {
        self.unanswered_since.filter(|_| self.state.is_for_person())
    }

    /// When the gateway next acts on it unasked, to fetch a person or to close it.
    pub fn due_at(&self) -> Option<Timestamp> {
        self.reply_due.into_iter().chain(self.closes_at()).min()
    }

    /// A parent is silent while its Direct Conversation is open, and must outlast that.
    fn closes_at(&self) -> Option<Timestamp> {
        let can_close = !self.state.closed && self.direct.is_none();
        can_close.then(|| (self.updated_at + IDLE_LIFE).min(self.started_at + MONTH))
    }

    /// Until when agents and staff can read it, once it is closed. Its records have their own retention.
    pub fn keep_until(&self) -> Option<Timestamp> {
        self.state.closed.then(|| self.updated_at + MONTH + DAY)
    }

    /// The open Direct Conversation of a parent, or the parent of an open Direct Conversation. The two change together.
    pub fn relative(&self) -> Option<&ConversationId> {
        self.direct.as_ref().or(self.parent.as_ref().filter(|_| !self.state.closed))
    }

    /// Refuses any caller but its owner (PAP 8.2), and an owner whose token lacks a scope that a reply drew on (8.11).
    pub(crate) fn check_caller(
        &self,
        rules: &Rules,
        session: Option<&PapSession>,
        access: Option<&AccessTokenWithGrant>,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        if self.session.as_ref().is_some_and(|own| !own.has_user_of(session)) {
            return Err(not_found());
        }
        let Some(account) = &self.account else { return Ok(()) };
        let Some(access) = access else {
            return Err(Refusal::sign_in_required().with_wanted_scopes(account.scopes.union(&self.drawn_on)));
        };
        if access.grant.customer != account.customer || access.grant.agent.key() != account.agent.key() {
            return Err(not_found());
        }
        if !self.told_of.iter().all(|account| access.grant.accounts.contains_key(account)) {
            let text = "The bank's replies in this conversation may tell of an account that is not shared with this agent \
                        now. Start a new conversation.";
            return Err(Refusal::new(Code::ConversationNotFound, text));
        }
        self.drawn_on.iter().try_for_each(|scope| rules.check_offered(&access.grant, scope, now))?;
        let missing = self.drawn_on.without(&access.scopes());
        if missing.is_empty() {
            return Ok(());
        }
        let text = format!(
            "The bank's replies in this conversation drew on {missing}, which this token lacks. Start a new conversation."
        );
        Err(Refusal::new(Code::InsufficientScope, text).with_wanted_scopes(access.scopes().union(&missing)))
    }

    /// The id of the event with this number. It has a part of the conversation's own id, so that a cursor of another
    /// conversation is not taken for one of this.
    pub fn cursor(&self, number: u32) -> String {
        format!("{}{number}", self.cursor_prefix())
    }

    fn cursor_prefix(&self) -> String {
        format!("evt_{}_", self.id.as_str().get(4..12).unwrap_or_default())
    }

    /// The number of the event that a cursor names.
    pub(crate) fn number_of(&self, cursor: &str) -> Result<u32, Refusal> {
        let number = cursor.strip_prefix(&self.cursor_prefix()).and_then(|number| number.parse().ok());
        number.filter(|number| *number <= self.length).ok_or_else(|| {
            Refusal::new(
                Code::InvalidCursor,
                "That is not a cursor of this conversation. Read it without one.",
            )
        })
    }

    /// The event of the agent's latest message that said something, or zero.
    pub(crate) fn latest_message(&self) -> u32 {
        self.latest_message.as_ref().map_or(0, |(_, number)| *number)
    }

    /// The Direct Conversation that has accepted one of its invitations.
    pub(crate) fn accepted(&self, invitation: &str) -> Option<&ConversationId> {
        self.invitations.get(invitation)?.as_ref()
    }

    /// The conversation as the bank's own systems are told of it, in a webhook and by the back office's API.
    pub fn describe(&self) -> Map<String, Value> {
        let account = self.account.as_ref();
        let client = account.map(|account| &account.agent.id).or(self.session.as_ref().map(|it| &it.client));
        let members = [
            ("conversation_id", json!(self.id)),
            ("parent_conversation_id", json!(self.parent)),
            ("client_id", json!(client)),
            ("customer_id", json!(self.customer())),
            ("grant_id", json!(account.map(|account| &account.grant))),
            ("scopes", json!(account.map(|account| &account.scopes))),
            ("accounts", json!(account.map(|account| &account.accounts))),
            ("context", json!(self.context)),
            ("working", json!(self.is_working())),
            ("handoff", json!(self.state.handoff)),
            ("responder", json!(self.state.responder)),
            ("closed", json!(self.state.closed)),
            ("started_at", json!(self.started_at)),
            ("updated_at", json!(self.updated_at)),
        ];
        members.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}
