//! One conversation, as a series of turns by its agent and by the bank.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
use procura_formats::json;
use procura_rules::conversation::{
    AuthorType, BankAnswer, Conversation, ConversationRequest, ConversationRoute, ConversationUpdate,
    EventKind, Handoff, StoredConversation,
};
use procura_rules::record::Initiator;
use procura_rules::text::SECRET_PREFIX;
use procura_rules::{
    Call, Channel, ConversationCounts, ConversationId, Decision, decide, decide_conversation,
};
use serde_json::json;

use crate::fixtures::NOW;
use crate::parser::{Parser, round_trip};
use crate::world::{RULES, Replies, caller, refused};

pub(crate) const PARSERS: &[Parser] = &[("turns", turns)];

/// What the store would hold, and which conversation the turns are about.
#[derive(Default)]
struct Kept {
    conversations: BTreeMap<ConversationId, Conversation>,
    current: Option<ConversationId>,
    is_signed_in: bool,
}

/// A line is a word for the kind of turn, and its JSON. `ID` stands for the id of the latest conversation.
fn turns(input: &[u8]) -> Result<()> {
    let mut kept = Kept::default();
    for line in str::from_utf8(input)?.lines().take(100) {
        let id = kept.current.as_ref().map(ToString::to_string).unwrap_or_default();
        let (kind, body) = line.split_once(' ').unwrap_or((line, "{}"));
        let body = json::strict(body.replace("ID", &id).as_bytes())?;
        let who = caller(kept.is_signed_in);
        let route = match kind {
            "start" => ConversationRoute::Start,
            "message" => ConversationRoute::Message(&id),
            "events" => ConversationRoute::Events(&id),
            "handoff" => ConversationRoute::Handoff(&id),
            "cancel" => ConversationRoute::CancelHandoff(&id),
            "close" => ConversationRoute::Close(&id),
            "sign-in" => {
                kept.is_signed_in = true;
                continue;
            }
            "bank" => {
                kept.take_banks_turn(serde_json::from_value(body)?)?;
                continue;
            }
            tool => {
                let call = Call {
                    channel: Channel::Rest,
                    action: tool.to_owned(),
                    arguments: Ok(body),
                    approval: None,
                };
                kept.take_agents_turn(decide(&RULES, &who, &call, None, NOW))?;
                continue;
            }
        };
        let query = |name| body.get(name).and_then(serde_json::Value::as_str);
        let request = ConversationRequest::of_pap(route, query("cursor"), query("wait"), &body);
        kept.take_agents_turn(decide_conversation(&RULES, &who, &request, NOW))?;
    }
    Ok(())
}

impl Kept {
    fn stored(&self, id: Option<&ConversationId>) -> Option<StoredConversation> {
        Some(StoredConversation {
            conversation: self.conversations.get(id?)?.clone(),
            unrecorded: Vec::new(),
        })
    }

    fn relative_of(&self, stored: Option<&StoredConversation>) -> Option<StoredConversation> {
        self.stored(stored?.conversation.relative())
    }

    fn take_agents_turn(&mut self, decision: Decision<'_>) -> Result<()> {
        let Decision::Converse(mut call) = decision else { bail!("it is no turn") };
        if let Some(lookup) = call.take_customer(None) {
            call.take_customer(Some(Replies("").admit(lookup).map_err(refused)?.into()));
        }
        let stored = self.stored(call.conversation_id());
        let relative = self.relative_of(stored.as_ref());
        let step = call.decide(stored, relative, ConversationCounts::default());
        self.keep(&step.map_err(|refusal| anyhow!("{:?}", refusal.result))?.update);
        Ok(())
    }

    fn take_banks_turn(&mut self, answer: BankAnswer) -> Result<()> {
        let Some(stored) = self.stored(Some(&answer.conversation)) else { bail!("no such conversation") };
        let relative = self.relative_of(Some(&stored));
        let mut update = ConversationUpdate::of(&RULES, stored, relative, NOW);
        answer.apply(&RULES, &Initiator::Api("assistant".into()), &mut update).map_err(|why| anyhow!(why))?;
        self.keep(&update);
        Ok(())
    }

    /// Stores a step, and asserts what PAP 8.7 and 8.12 say of every state.
    fn keep(&mut self, update: &ConversationUpdate) {
        for changed in update.changed() {
            let conversation = &changed.conversation;
            let state = conversation.state;
            let before = self.conversations.insert(conversation.id.clone(), conversation.clone());
            let (was, length) = before.map_or_else(Default::default, |before| (before.state, before.length));
            assert_eq!(conversation.length as usize, length as usize + changed.events.len());
            assert!(!state.closed || state.handoff == Handoff::None && !conversation.is_working());
            assert!(state.handoff == Handoff::None || state.responder == AuthorType::Agent);

            let mut announced = was;
            for event in &changed.events {
                round_trip(event);
                assert!(!json!(event).to_string().contains(SECRET_PREFIX));
                match event.kind {
                    EventKind::State(state) => announced = state,
                    EventKind::Message { .. } => assert!(!announced.closed),
                    _ => {}
                }
            }
            assert_eq!(announced, state);
        }
        self.current = Some(update.conversation().id.clone());
    }
}
