//! The staff's inbox, and one conversation in it.

use jiff::Timestamp;
use procura_rules::conversation::{Conversation, ConversationEvent};
use procura_rules::record::Initiator;
use procura_rules::{ConversationId, CustomerId};
use procura_store::ConversationFilter;
use serde::{Serialize, Serializer};

use super::{MAX_ROWS, Page, PageRequest, StaffViews};
use crate::error::StaffError;

/// One page of conversations. It has nothing of what was said, so listing them is not recorded.
#[derive(Debug, Serialize)]
pub struct ConversationList {
    /// The conversations on this page.
    pub conversations: Vec<ConversationRow>,
    /// Where this page is in the list.
    #[serde(flatten)]
    pub page: Page,
}

/// A conversation, as staff see it in a list.
#[derive(Debug, Serialize)]
pub struct ConversationRow {
    /// The conversation's id.
    pub conversation_id: ConversationId,
    /// The customer whose account it has used.
    pub customer_id: Option<CustomerId>,
    /// Who has it, or that it is closed, as a sentence.
    pub state: &'static str,
    /// Since when it has waited for a person.
    pub waiting_since: Option<Timestamp>,
    /// When it last had an event.
    pub updated_at: Timestamp,
}

/// A conversation with its latest events.
#[derive(Debug, Serialize)]
pub struct ConversationDetails {
    /// The conversation, in the form that its webhooks have.
    #[serde(flatten, serialize_with = "described")]
    pub conversation: Conversation,
    /// The events, oldest first.
    pub events: Vec<ConversationEvent>,
    /// The value of `before` that gives the events before these, if there are any.
    pub older: Option<u32>,
    /// Whether the bank has an assistant to hand it back to.
    #[serde(skip)]
    pub has_assistant: bool,
}

fn described<S: Serializer>(conversation: &Conversation, serializer: S) -> Result<S::Ok, S::Error> {
    conversation.describe().serialize(serializer)
}

impl StaffViews {
    /// The conversations that match.
    pub async fn conversations(
        &self,
        filter: ConversationFilter,
        customer: Option<CustomerId>,
        page: PageRequest,
    ) -> Result<ConversationList, StaffError> {
        let found =
            self.store.read().await?.list_conversations(filter, customer.as_ref(), page.places()).await?;
        let row = |conversation: Conversation| ConversationRow {
            customer_id: conversation.customer().cloned(),
            state: conversation.state.in_words(),
            waiting_since: conversation.waits_for_person_since(),
            updated_at: conversation.updated_at,
            conversation_id: conversation.id,
        };
        Ok(ConversationList {
            conversations: found.rows.into_iter().map(row).collect(),
            page: page.of(found.total),
        })
    }

    /// One conversation, with a page of the events before number `before`.
    pub async fn conversation_details(
        &self,
        who: &Initiator,
        id: &ConversationId,
        before: Option<i64>,
    ) -> Result<ConversationDetails, StaffError> {
        let mut store = self.store.read().await?;
        let mut conversation = store.conversation(id).await?.ok_or_else(|| {
            StaffError::NotFound(format!(
                "There is no conversation {id}, or it is no longer kept. Its grant's timeline has what was said."
            ))
        })?;
        let rules = self.registry.rules();
        if let Some(account) = &conversation.account {
            let grant = store.grant(&account.grant).await?;
            drop(store);
            self.viewed(who, &account.customer).await?;
            if let Some((grant, _)) = grant {
                conversation.narrow_to(&rules, &grant, self.clock.now());
            }
            store = self.store.read().await?;
        }
        let before = before.and_then(|number| u32::try_from(number).ok());
        let last =
            before.map_or(conversation.length, |number| number.saturating_sub(1).min(conversation.length));
        let after = last.saturating_sub(MAX_ROWS);
        let events = store.conversation_events(&conversation, after, last - after).await?;
        Ok(ConversationDetails {
            events: events
                .into_iter()
                .filter(|(number, _)| *number <= last)
                .map(|(_, event)| event)
                .collect(),
            older: (after > 0).then_some(after + 1),
            has_assistant: rules.has_assistant(),
            conversation,
        })
    }
}
