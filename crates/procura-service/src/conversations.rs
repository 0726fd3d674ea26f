//! Conversations between agents and the bank: taking each side's turns, and acting on those that have come due.

use std::sync::Arc;
use std::time::Duration;

use procura_rules::conversation::{
    BankAnswer, ConversationRead, ConversationUpdate, EVENTS_A_PAGE, StoredConversation,
};
use procura_rules::limits::DAY;
use procura_rules::record::Initiator;
use procura_rules::staff::StaffAction;
use procura_rules::{
    Answer, CallResult, Caller, Channel, ConversationCall, ConversationCounts, ConversationId, Refusal,
};
use procura_store::{Round, Store, StoreError, Tx, retry_on_conflict};
use tokio_util::sync::CancellationToken;

use crate::agents::RegistryCache;
use crate::clock::Clock;
use crate::error::{ServiceError, StaffError};
use crate::retry::pause;
use crate::waiting::WaitingCalls;

const LOOK_EVERY: Duration = Duration::from_secs(2);
const DUE_AT_ONCE: u32 = 200;

/// Keeps conversations in order for both sides. It writes no message itself.
pub(crate) struct Conversations {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) registry: Arc<RegistryCache>,
    pub(crate) waiting: Arc<WaitingCalls>,
}

/// What became of an agent's request.
pub(crate) enum Admission {
    /// It is committed, and this is left to read.
    Accepted(ConversationRead),
    /// It changed nothing, and this is still to be recorded.
    Refused(Box<Answer>),
}

impl Conversations {
    /// Decides an agent's request on the conversation as it stands, and commits it with its record.
    pub(crate) async fn admit(&self, call: &ConversationCall<'_>) -> Result<Admission, ServiceError> {
        let mut counts = ConversationCounts::default();
        if call.starts() {
            // They are counted outside the transaction, so that strangers' conversations do not conflict with one another.
            let grant = call.grant().map(|grant| &grant.id);
            counts = self.store.read().await?.conversation_counts(grant, self.clock.now() - DAY).await?;
        }
        retry_on_conflict(|round| self.admit_once(round, call.clone(), counts)).await
    }

    async fn admit_once(
        &self,
        round: Round,
        mut call: ConversationCall<'_>,
        counts: ConversationCounts,
    ) -> Result<Admission, ServiceError> {
        let grant = call.grant().cloned();
        let is_signed_in = grant.is_some();
        let mut tx = self
            .store
            .begin_round_for(grant.as_ref().map(|it| &it.customer), !round.is_first(), round)
            .await?;
        if let Some(key) = call.request_key()
            && let Some(earlier) = tx.accepted_request(&key).await?
        {
            call.take_earlier(earlier);
        }
        if let Some(grant) = grant.as_ref().filter(|_| call.wants_latest())
            && let Some(latest) = tx.latest_conversation(&grant.id).await?
        {
            call.take_latest(latest);
        }
        let mut stored = tx.stored_conversation(call.conversation_id(), is_signed_in).await?;
        if stored.as_ref().is_some_and(|parent| call.follows_invitation(&parent.conversation)) {
            stored = tx.stored_conversation(call.conversation_id(), is_signed_in).await?;
        }
        // A conversation passes from the shared lock to its customer's under both, which only a later round takes.
        let has_no_account = |stored: &StoredConversation| stored.conversation.account.is_none();
        if is_signed_in && round.is_first() && stored.as_ref().is_some_and(has_no_account) {
            return Err(StoreError::Conflict.into());
        }
        let relative = stored.as_ref().and_then(|stored| stored.conversation.relative());
        let relative = tx.stored_conversation(relative, is_signed_in).await?;

        let step = match call.decide(stored, relative, counts) {
            Ok(step) => step,
            Err(refusal) => return Ok(Admission::Refused(refusal)),
        };
        tx.record(&step.entry)?;
        tx.put_conversation_update(&self.registry.rules(), &step.update, &step.event_entries)?;
        if let Some((key, request)) = &step.accepted {
            tx.add_accepted_request(key, request)?;
        }
        tx.commit().await?;
        Ok(Admission::Accepted(step.read))
    }

    /// Holds a read until there is something to return, or its time is up. Returns whether it waited at all.
    pub(crate) async fn wait(
        &self,
        read: &ConversationRead,
        is_signed_in: bool,
    ) -> Result<bool, ServiceError> {
        let is_quiet = || async {
            let conversation = self.store.read().await?.conversation(&read.conversation).await?;
            Ok(conversation.is_some_and(|conversation| read.is_worth_waiting(&conversation)))
        };
        let at_most = read.wait.unwrap_or_default();
        if at_most.is_zero() || !is_quiet().await? {
            return Ok(false);
        }
        let Some(waiting) = self.waiting.enter(is_signed_in) else { return Ok(false) };
        waiting.wait_while(at_most, is_quiet).await.map(|()| true)
    }

    /// The events that an accepted request asked for.
    pub(crate) async fn read(
        &self,
        read: ConversationRead,
        caller: (&Caller, Channel),
    ) -> Result<Result<CallResult, Refusal>, ServiceError> {
        if read.wait.is_none() {
            return Ok(Ok(CallResult::Conversation(read.acknowledgement())));
        }
        let mut store = self.store.read().await?;
        let conversation = store.conversation(&read.conversation).await?;
        let events = match &conversation {
            Some(conversation) => store.conversation_events(conversation, read.after, EVENTS_A_PAGE).await?,
            None => Vec::new(),
        };
        Ok(read.answer(&self.registry.rules(), caller, conversation.as_ref(), events, self.clock.now()))
    }

    /// Takes a turn of the bank's. Returns false if it had been taken already, under the same id.
    pub(crate) async fn answer(&self, who: &Initiator, answer: &BankAnswer) -> Result<bool, StaffError> {
        retry_on_conflict(|round| self.answer_once(round, who, answer.clone())).await
    }

    async fn answer_once(
        &self,
        round: Round,
        who: &Initiator,
        answer: BankAnswer,
    ) -> Result<bool, StaffError> {
        let id = answer.conversation.clone();
        // The journal names each person who writes. An assistant's turns would drown those out.
        let is_person = !matches!(who, Initiator::Api(_));
        let Some((mut tx, mut update)) = self.begin(&id, is_person, round).await? else {
            return Err(StaffError::NotFound(format!(
                "There is no conversation {id}, or it is no longer kept."
            )));
        };
        if let Some(key) = answer.key() {
            if tx.has_bank_answer(&key).await? {
                return Ok(false);
            }
            tx.add_bank_answer(&key, &id);
        }
        let rules = self.registry.rules();
        if let Some(account) = &update.conversation().account
            && let Some((grant, _)) = tx.grant(&account.grant).await?
        {
            update.narrow_to(&rules, &grant);
        }
        let now = self.clock.now();
        answer.apply(&rules, who, &mut update).map_err(StaffError::Refused)?;
        if is_person {
            let customer = update.conversation().customer().cloned();
            tx.record(
                &who.record_of_staff_action(StaffAction::Answered { conversation: id, customer }, now),
            )?;
        }
        tx.put_conversation_update(&rules, &update, &update.records_of(who, now))?;
        tx.commit().await?;
        Ok(true)
    }

    /// Begins a transaction under the conversation's lock, which depends on whose it is.
    async fn begin(
        &self,
        id: &ConversationId,
        is_shared: bool,
        round: Round,
    ) -> Result<Option<(Tx, ConversationUpdate)>, ServiceError> {
        let Some(seen) = self.store.read().await?.conversation(id).await? else { return Ok(None) };
        let mut tx = self.store.begin_round_for(seen.customer(), is_shared, round).await?;
        match tx.conversation_update(&self.registry.rules(), id, self.clock.now()).await? {
            Some(update) if update.conversation().customer() != seen.customer() => {
                Err(StoreError::Conflict.into())
            }
            update => Ok(update.map(|update| (tx, update))),
        }
    }

    /// Asks for a person where the assistant is silent, and closes the conversations that have run out, until `stop`.
    pub(crate) async fn catch_up_until(&self, stop: &CancellationToken) {
        while pause(LOOK_EVERY, stop).await {
            let due =
                async { self.store.read().await?.due_conversations(self.clock.now(), DUE_AT_ONCE).await };
            // While the store is down, every call logs that already.
            for id in due.await.unwrap_or_default().iter().take_while(|_| !stop.is_cancelled()) {
                if let Err(error) = retry_on_conflict(|round| self.catch_up(id, round)).await {
                    tracing::error!(%error, conversation = %id, "a conversation that is due will be tried again");
                }
            }
        }
    }

    async fn catch_up(&self, id: &ConversationId, round: Round) -> Result<(), ServiceError> {
        let Some((mut tx, mut update)) = self.begin(id, false, round).await? else { return Ok(()) };
        update.catch_up();
        let records = update.records_of(&Initiator::Gateway, self.clock.now());
        tx.put_conversation_update(&self.registry.rules(), &update, &records)?;
        Ok(tx.commit().await?)
    }
}
