//! What the bank says and does in a conversation: its assistant, its contact centre, or staff on a page.

use procura_formats::pap::is_id;
use procura_formats::{Digest, random};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    Author, AuthorType, ConversationUpdate, EventKind, Handoff, MAX_EVENTS, MAX_SIGNED_OUT_EVENTS, Message,
    Side, secrets,
};
use crate::initiator::Initiator;
use crate::token::Resource;
use crate::{ConversationId, Rules, Scopes, text};

const MAX_NAME_CHARS: usize = 60;
const MAX_REASON_CHARS: usize = 200;

/// One turn of the bank's. It does all that it names or nothing, in the order of these fields.
/// docs/reference/conversations.md describes each.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BankAnswer {
    /// The conversation to answer.
    pub conversation: ConversationId,
    /// The caller's own id for this turn. A second turn with the same id does nothing.
    id: Option<String>,
    author: Option<AuthorType>,
    name: Option<String>,
    text: Option<String>,
    data: Option<Map<String, Value>>,
    as_of_request: Option<String>,
    /// The scopes that the message draws on.
    scope: Option<String>,
    /// Whether the assistant has more to say, and so is still working.
    #[serde(default)]
    more: bool,
    /// The scopes to ask the agent to sign in with.
    needs_scope: Option<String>,
    /// Why the bank would like to talk with the user directly.
    ask_for_user: Option<String>,
    hand_to: Option<Responder>,
    #[serde(default)]
    close: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Responder {
    Person,
    Assistant,
}

/// The catalog's scopes that `list` names.
fn known_scopes(rules: &Rules, member: &str, list: &str) -> Result<Scopes, String> {
    let known =
        |name: &str| rules.catalog.scopes().map(|(scope, _)| scope).find(|scope| scope.as_str() == name);
    let scopes: Option<Scopes> = list.split_whitespace().map(|name| known(name).cloned()).collect();
    scopes
        .filter(|scopes| !scopes.is_empty())
        .ok_or_else(|| format!("`{member}`: name scopes of the catalog, separated by spaces."))
}

impl BankAnswer {
    /// The key under which this turn is remembered, if it has an id.
    pub fn key(&self) -> Option<Digest> {
        let id = self.id.as_ref()?;
        Some(Digest::of_parts(&["bank answer", self.conversation.as_str(), id].map(str::as_bytes)))
    }

    /// Carries the turn out. The error is a sentence for `who`, and then nothing of `update` may be stored.
    pub fn apply(
        self,
        rules: &Rules,
        who: &Initiator,
        update: &mut ConversationUpdate,
    ) -> Result<(), String> {
        let conversation = update.conversation();
        // The bank adds no message to a closed conversation (PAP 8.12).
        if conversation.state.closed {
            return Err("That conversation is closed, and takes nothing more.".to_owned());
        }
        let says = self.text.as_ref().is_some_and(|text| !text.trim().is_empty()) || self.data.is_some();
        let does =
            says || self.needs_scope.is_some() || self.ask_for_user.is_some() || self.hand_to.is_some();
        if !does && !self.close && !self.more {
            return Err("`text`: write something.".to_owned());
        }
        let most = if conversation.account.is_some() { MAX_EVENTS } else { MAX_SIGNED_OUT_EVENTS / 2 };
        if does && conversation.length >= most {
            return Err("That conversation is as long as one can be. It can only be closed.".to_owned());
        }
        // An agent that asked for a person is told why none comes (PAP 8.9). And the assistant hears only of later
        // messages, so one that is still unanswered would be lost.
        if self.hand_to == Some(Responder::Assistant)
            && conversation.waits_for_person_since().is_some()
            && !says
        {
            return Err("`text`: the agent is waiting for a person, so answer it or say why none is coming."
                .to_owned());
        }

        if says {
            self.say(rules, who, update)?;
        }
        self.ask(rules, update)?;
        match self.hand_to {
            Some(Responder::Assistant) if !update.has_assistant => {
                return Err("`hand_to`: the configuration has no assistant.".to_owned());
            }
            Some(Responder::Assistant) => update.main.set_state(Handoff::None, AuthorType::Agent),
            Some(Responder::Person) => update.main.set_state(Handoff::Pending, AuthorType::Agent),
            None => {}
        }
        self.settle_reply(update, says);
        if self.close {
            update.close();
        }
        Ok(())
    }

    fn say(&self, rules: &Rules, who: &Initiator, update: &mut ConversationUpdate) -> Result<(), String> {
        // Each message says whether a person wrote it (PAP 8.7). A system may speak for either, so it must say which.
        let kind = match (who, self.author) {
            (Initiator::Api(_), Some(kind)) => kind,
            (Initiator::Api(_), None) => {
                return Err("`author`: say who wrote this, agent or human.".to_owned());
            }
            _ => AuthorType::Human,
        };
        let conversation = update.conversation();
        if kind == AuthorType::Agent && conversation.state.responder == AuthorType::Human {
            return Err("A person has this conversation, so the assistant cannot write in it.".to_owned());
        }
        let account = conversation.account.clone();
        let held = account.as_ref().map(|account| account.scopes.clone()).unwrap_or_default();
        let drawn_on = match &self.scope {
            Some(list) => known_scopes(rules, "scope", list)?,
            // A person does not think in scopes, and may tell of anything that the agent could have read for itself.
            None if kind == AuthorType::Human => {
                held.intersection(&Resource::McpReadOnly.scopes(&rules.catalog))
            }
            None => Scopes::default(),
        };
        let missing = drawn_on.without(&held);
        if !missing.is_empty() {
            return Err(format!(
                "`scope`: the agent has not signed in with {missing}, or may no longer use it. `needs_scope` asks for a sign-in."
            ));
        }
        for (member, id) in [("id", &self.id), ("as_of_request", &self.as_of_request)] {
            if id.as_deref().is_some_and(|id| !is_id(id) || id.contains(text::SECRET_PREFIX)) {
                return Err(format!("`{member}`: use 1 to 256 letters, digits, hyphens and underscores."));
            }
        }

        let id = self.id.clone().unwrap_or_else(|| format!("msg_{}", random::text::<12>()));
        let name = self.name.as_deref().map(|name| text::line(name, MAX_NAME_CHARS));
        name.as_deref().map_or(Ok(()), secrets::check_text).map_err(|why| format!("`name`: {why}"))?;
        let message = Message {
            author: Author { kind, name: name.filter(|name| !name.is_empty()) },
            as_of_request: self.as_of_request.clone(),
            // A browser sends each line break as two characters.
            text: self.text.as_deref().map(|text| text.replace("\r\n", "\n")),
            data: self.data.clone(),
            ..Message::empty(id, Side::Company, kind)
        };
        let message = message.check().map_err(|why| format!("`text`: {why}"))?.0;

        let main = &mut update.main;
        if kind == AuthorType::Human {
            main.set_state(Handoff::None, AuthorType::Human);
        }
        main.push(EventKind::Message { message: Box::new(message) });
        main.conversation
            .told_of
            .extend(account.filter(|_| !drawn_on.is_empty()).into_iter().flat_map(|it| it.accounts));
        main.conversation.drawn_on = main.conversation.drawn_on.union(&drawn_on);
        main.conversation.awaits_greeting = false;
        main.conversation.owes_reply = false;
        Ok(())
    }

    /// Adds the events that ask for a sign-in, and for the user.
    fn ask(&self, rules: &Rules, update: &mut ConversationUpdate) -> Result<(), String> {
        let main = &mut update.main;
        if let Some(list) = &self.needs_scope {
            // A token that lacked what earlier replies drew on could not go on with the conversation.
            let scope =
                known_scopes(rules, "needs_scope", list)?.union(&main.conversation.drawn_on).to_string();
            main.push(EventKind::Authorization { error: "insufficient_scope".to_owned(), scope });
        }
        if let Some(reason) = &self.ask_for_user {
            let reason = text::line(reason, MAX_REASON_CHARS);
            if reason.is_empty() || main.conversation.parent.is_some() {
                return Err(
                    "`ask_for_user`: give a reason, in a conversation that is not a direct one.".to_owned()
                );
            }
            secrets::check_text(&reason).map_err(|why| format!("`ask_for_user`: {why}"))?;
            let invitation = main.push(EventKind::UserRequested { reason });
            main.conversation.invitations.insert(invitation, None);
        }
        Ok(())
    }

    /// The assistant is working until it has taken the agent's latest message into account (PAP 8.7).
    fn settle_reply(&self, update: &mut ConversationUpdate, has_spoken: bool) {
        let main = &mut update.main;
        let is_behind =
            self.as_of_request.as_ref().is_some_and(|seen| main.conversation.earlier_messages.contains(seen));
        let is_assistants = main.conversation.state.responder == AuthorType::Agent;
        if is_assistants
            && (self.more && has_spoken || (self.more || is_behind) && main.conversation.reply_due.is_some())
        {
            return main.await_assistant();
        }
        main.conversation.reply_due = None;
        // A conversation that waits for a person keeps its place in the queue, whatever the assistant says meanwhile.
        if has_spoken && main.conversation.state.handoff == Handoff::None {
            main.conversation.unanswered_since = None;
        }
    }
}
