//! Conversations, with their events and the requests that they have accepted. One that has used an account changes under
//! that customer's lock, and any other under the shared lock.

use std::ops::Range;

use jiff::Timestamp;
use procura_formats::Digest;
use procura_rules::conversation::{
    AcceptedRequest, Conversation, ConversationEvent, ConversationUpdate, MAX_SIGNED_OUT_EVENTS,
    StoredConversation,
};
use procura_rules::record::RecordEntry;
use procura_rules::{ConversationCounts, ConversationId, CustomerId, GrantId, Rules};
use serde::Deserialize;

use super::outbox::WebhookQueue;
use super::staff_lists::{Counted, Matching};
use crate::commit::NewMessage;
use crate::db::sql::{SqlQuery, body, json, millis, number, query};
use crate::{Connection, Result, StoreError, Tx};

const TABLE: &str = "conversations";

/// Which conversations to list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConversationFilter {
    /// Those that wait for a person, the longest first.
    #[default]
    Waiting,
    /// Those that are open, the latest first.
    Open,
    /// All that are kept, the latest first.
    All,
}

impl Connection {
    /// How many conversations wait for a person.
    pub async fn waiting_conversations(&mut self) -> Result<u64> {
        self.count(query("SELECT COUNT(*) FROM conversations WHERE waiting_since IS NOT NULL")).await
    }

    /// The conversation with this id.
    pub async fn conversation(&mut self, id: &ConversationId) -> Result<Option<Conversation>> {
        self.body(TABLE, query("SELECT body, id FROM conversations WHERE id = $1").bind(id.as_str())).await
    }

    /// A conversation that is about to change. With `joins_account`, one that has no account yet comes with its events.
    pub async fn stored_conversation(
        &mut self,
        id: Option<&ConversationId>,
        joins_account: bool,
    ) -> Result<Option<StoredConversation>> {
        let Some(id) = id else { return Ok(None) };
        let Some(conversation) = self.conversation(id).await? else { return Ok(None) };
        let mut unrecorded = Vec::new();
        if joins_account && conversation.account.is_none() {
            let events = self.conversation_events(&conversation, 0, 2 * MAX_SIGNED_OUT_EVENTS).await?;
            unrecorded.extend(events.into_iter().map(|(_, event)| event));
        }
        Ok(Some(StoredConversation { conversation, unrecorded }))
    }

    /// Begins a step in a conversation that is no call of its agent's.
    pub async fn conversation_update(
        &mut self,
        rules: &Rules,
        id: &ConversationId,
        now: Timestamp,
    ) -> Result<Option<ConversationUpdate>> {
        let Some(stored) = self.stored_conversation(Some(id), false).await? else { return Ok(None) };
        let relative = self.stored_conversation(stored.conversation.relative(), false).await?;
        Ok(Some(ConversationUpdate::of(rules, stored, relative, now)))
    }

    /// Up to `limit` of the events that follow number `after`, with their numbers. None is later than `conversation`.
    pub async fn conversation_events(
        &mut self,
        conversation: &Conversation,
        after: u32,
        limit: u32,
    ) -> Result<Vec<(u32, ConversationEvent)>> {
        let sql = "SELECT number, body, conversation FROM conversation_events \
                   WHERE conversation = $1 AND number > $2 AND number <= $3 ORDER BY number LIMIT $4";
        let bounds = [after, conversation.length, limit].map(i64::from);
        let statement = bounds.into_iter().fold(query(sql).bind(conversation.id.as_str()), SqlQuery::bind);
        let rows = self.rows(statement).await?;
        let read = |row| {
            let number = u32::try_from(number(row, 0)?).map_err(StoreError::internal)?;
            Ok((number, body("conversation_events", row, 1)?))
        };
        rows.iter().map(read).collect()
    }

    /// The agent's request that was accepted under this key.
    pub async fn accepted_request(&mut self, key: &Digest) -> Result<Option<AcceptedRequest>> {
        let statement = query("SELECT body FROM conversation_requests WHERE hash = $1").bind(key.to_string());
        self.body("conversation_requests", statement).await
    }

    /// Whether a turn of the bank's was taken under this key.
    pub async fn has_bank_answer(&mut self, key: &Digest) -> Result<bool> {
        let statement = query("SELECT hash FROM conversation_requests WHERE hash = $1").bind(key.to_string());
        Ok(self.row(statement).await?.is_some())
    }

    /// Counts a grant's conversations or, for `None`, those that began signed out and still are.
    pub async fn conversation_counts(
        &mut self,
        grant: Option<&GrantId>,
        since: Timestamp,
    ) -> Result<ConversationCounts> {
        let count = |condition: &str| {
            query(format!("SELECT COUNT(*) FROM conversations WHERE grant_id = $1 AND {condition}"))
                .bind(grant.map_or("", GrantId::as_str))
        };
        let started = self.count(count("started_at > $2").bind(millis(since))).await?;
        let open = if grant.is_some() { self.count(count("keep_until IS NULL")).await? } else { 0 };
        Ok(ConversationCounts { started, open })
    }

    /// The conversation of this grant's in which something happened last.
    pub async fn latest_conversation(&mut self, grant: &GrantId) -> Result<Option<ConversationId>> {
        let sql = "SELECT id FROM conversations WHERE grant_id = $1 ORDER BY updated_at DESC, started_at DESC LIMIT 1";
        Ok(self.conversation_ids(query(sql).bind(grant.as_str())).await?.pop())
    }

    /// The grant's open conversations.
    pub async fn open_conversations(&mut self, grant: &GrantId) -> Result<Vec<ConversationId>> {
        let sql = "SELECT id FROM conversations WHERE grant_id = $1 AND keep_until IS NULL";
        self.conversation_ids(query(sql).bind(grant.as_str())).await
    }

    /// Up to `limit` of the conversations that are due, those that have been so for longest first.
    pub async fn due_conversations(&mut self, now: Timestamp, limit: u32) -> Result<Vec<ConversationId>> {
        let sql = "SELECT id FROM conversations WHERE due_at <= $1 ORDER BY due_at LIMIT $2";
        self.conversation_ids(query(sql).bind(millis(now)).bind(i64::from(limit))).await
    }

    async fn conversation_ids(&mut self, statement: SqlQuery) -> Result<Vec<ConversationId>> {
        let ids = self.texts(statement).await?;
        ids.iter().map(|id| ConversationId::parse(id).ok_or_else(|| StoreError::damaged(TABLE, id))).collect()
    }

    /// Some of the conversations that match.
    pub async fn list_conversations(
        &mut self,
        filter: ConversationFilter,
        customer: Option<&CustomerId>,
        places: Range<u32>,
    ) -> Result<Counted<Conversation>> {
        let all = Matching::all(TABLE).and_given("customer = ?", customer.map(CustomerId::as_str));
        let (matching, order) = match filter {
            ConversationFilter::Waiting => (all.and("waiting_since IS NOT NULL"), "waiting_since"),
            ConversationFilter::Open => (all.and("keep_until IS NULL"), "updated_at DESC"),
            ConversationFilter::All => (all, "updated_at DESC"),
        };
        self.counted_bodies(TABLE, &matching, order, places).await
    }
}

impl Tx {
    /// Stores what a step has changed, with the records of its events and the webhooks that tell of it.
    pub fn put_conversation_update(
        &mut self,
        rules: &Rules,
        update: &ConversationUpdate,
        entries: &[RecordEntry],
    ) -> Result<()> {
        for changed in update.changed() {
            let conversation = &changed.conversation;
            self.put_conversation(conversation)?;
            for (number, event) in (1..=conversation.length).rev().zip(changed.events.iter().rev()) {
                let sql = "INSERT INTO conversation_events (conversation, number, created_at, body) VALUES ($1, $2, $3, $4)";
                let statement = query(sql).bind(conversation.id.as_str()).bind(i64::from(number));
                self.defer(statement.bind(millis(event.created_at)).bind(json(event)?));
            }
            let has_webhook = rules.conversations.as_ref().is_some_and(|policy| policy.has_webhook);
            if let Some(webhook) = changed.webhook().filter(|_| has_webhook) {
                let message = NewMessage::new(&webhook, conversation.updated_at)?;
                self.defer(message.queue_in(WebhookQueue::Conversations.table()));
            }
        }
        entries.iter().try_for_each(|entry| self.record(entry))
    }

    fn put_conversation(&mut self, conversation: &Conversation) -> Result<()> {
        let sql = "INSERT INTO conversations \
                   (id, grant_id, customer, started_at, updated_at, waiting_since, due_at, keep_until, body) \
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (id) DO UPDATE SET \
                   grant_id = excluded.grant_id, customer = excluded.customer, updated_at = excluded.updated_at, \
                   waiting_since = excluded.waiting_since, due_at = excluded.due_at, \
                   keep_until = excluded.keep_until, body = excluded.body";
        let statement = query(sql)
            .bind(conversation.id.as_str())
            .bind(conversation.account.as_ref().map_or("", |account| account.grant.as_str()))
            .bind(conversation.customer().map(CustomerId::as_str))
            .bind(millis(conversation.started_at))
            .bind(millis(conversation.updated_at))
            .bind(conversation.waits_for_person_since().map(millis))
            .bind(conversation.due_at().map(millis))
            .bind(conversation.keep_until().map(millis))
            .bind(json(conversation)?);
        self.require_lock(conversation.customer())?.defer(statement);
        Ok(())
    }

    /// Remembers an agent's request for as long as its conversation is kept.
    pub fn add_accepted_request(&mut self, key: &Digest, request: &AcceptedRequest) -> Result<()> {
        self.add_conversation_request(key, &request.conversation, json(request)?);
        Ok(())
    }

    /// Remembers that a turn of the bank's was taken.
    pub fn add_bank_answer(&mut self, key: &Digest, conversation: &ConversationId) {
        self.add_conversation_request(key, conversation, "null".to_owned());
    }

    fn add_conversation_request(&mut self, key: &Digest, conversation: &ConversationId, body: String) {
        let sql = "INSERT INTO conversation_requests (hash, conversation, body) VALUES ($1, $2, $3)";
        self.defer(query(sql).bind(key.to_string()).bind(conversation.as_str()).bind(body));
    }

    /// Deletes the copies that agents read of a grant's events up to `until`, whose records have just been pruned.
    pub fn prune_conversation_events(&mut self, grant: &GrantId, until: Timestamp) {
        let sql = "DELETE FROM conversation_events WHERE created_at <= $2 \
                   AND conversation IN (SELECT id FROM conversations WHERE grant_id = $1)";
        self.defer(query(sql).bind(grant.as_str()).bind(millis(until)));
    }

    /// Deletes some of the conversations that have been kept for long enough, and returns how many rows that was.
    pub(super) async fn sweep_conversations(&mut self, now: Timestamp) -> Result<u64> {
        let due = query("SELECT id FROM conversations WHERE keep_until < $1 LIMIT 100").bind(millis(now));
        let ids = self.texts(due).await?;
        let mut deleted = 0;
        let tables = [
            ("conversation_events", "conversation"),
            ("conversation_requests", "conversation"),
            (TABLE, "id"),
        ];
        for (table, column) in tables.into_iter().filter(|_| !ids.is_empty()) {
            let sql = format!("DELETE FROM {table} WHERE {column} {}", self.dialect.in_list(1));
            deleted += self.run(query(sql).bind_list(ids.iter().cloned())).await?;
        }
        Ok(deleted)
    }
}
