//! The records of a conversation's events. They are in the chain of the grant that the conversation has used.

use jiff::Timestamp;

use super::{Chain, Event, Initiator, RecordEntry};
use crate::conversation::{Conversation, ConversationUpdate};

impl ConversationUpdate {
    /// One record for each event that belongs in a customer's records, as `entry` makes it.
    pub(crate) fn record_as(&self, entry: impl Fn(Event, &Conversation) -> RecordEntry) -> Vec<RecordEntry> {
        let mut entries = Vec::new();
        for changed in self.changed() {
            let conversation = &changed.conversation;
            entries.extend(changed.events_to_record().map(|event| {
                entry(
                    Event::Conversation { conversation: conversation.id.clone(), event: event.clone() },
                    conversation,
                )
            }));
        }
        entries
    }

    /// The records of a step that was no call of the agent's. They are part of the session that it last spoke in.
    pub fn records_of(&self, who: &Initiator, now: Timestamp) -> Vec<RecordEntry> {
        self.record_as(|event, conversation| {
            let chain =
                conversation.account.as_ref().map_or(Chain::Public, |it| Chain::Grant(it.grant.clone()));
            who.record_of(event, chain, conversation.customer(), now).in_session(conversation.session.clone())
        })
    }
}
