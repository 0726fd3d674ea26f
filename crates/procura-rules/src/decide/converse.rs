//! The decision on a request about a conversation, whether it came to PAP's endpoints or as a tool call.

use std::sync::Arc;

use jiff::Timestamp;
use procura_formats::Digest;

use super::{Answer, CallRecordBuilder, CallResult, Caller, Decision};
use crate::bank::CustomerLookup;
use crate::catalog::MESSAGE_BANK;
use crate::conversation::{
    AcceptedRequest, Conversation, ConversationEvent, ConversationRead, ConversationRequest,
    ConversationUpdate, StoredConversation, Target, not_found,
};
use crate::customer::CustomerProfile;
use crate::grant::Grant;
use crate::record::RecordEntry;
use crate::session::{self, PapSession};
use crate::token::AccessTokenWithGrant;
use crate::{Channel, Cleared, Code, ConversationId, Refusal, Rules};

/// How many conversations one grant may have open, and may start in 24 hours.
const OPEN_A_GRANT: u64 = 10;
const STARTS_A_GRANT_A_DAY: u64 = 100;

/// A request about a conversation, from a caller who may make calls. It waits for the store.
#[derive(Clone, Debug)]
pub struct ConversationCall<'r> {
    rules: &'r Rules,
    request: ConversationRequest,
    session: Option<PapSession>,
    access: Option<AccessTokenWithGrant>,
    /// The bank's view of the customer, without which a signed-in request is not taken.
    customer: Option<Arc<CustomerProfile>>,
    recorder: CallRecordBuilder,
    /// The request as it was accepted before, if this is a retry.
    earlier: Option<AcceptedRequest>,
}

/// How many conversations the caller's grant has or, for a caller who is signed out, all such callers have.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConversationCounts {
    /// Those that began in the last 24 hours.
    pub started: u64,
    /// Those that are open.
    pub open: u64,
}

/// What to commit for a request that is accepted.
#[derive(Debug)]
#[must_use]
pub struct ConversationStep {
    /// The record of the call itself.
    pub entry: RecordEntry,
    /// The changes to the conversation.
    pub update: ConversationUpdate,
    /// The records of its events.
    pub event_entries: Vec<RecordEntry>,
    /// The request to remember, and its key.
    pub accepted: Option<(Digest, AcceptedRequest)>,
    /// What to read once that is committed.
    pub read: ConversationRead,
}

/// Decides a request to one of PAP's conversation endpoints, as far as that is possible without the store.
pub fn decide_conversation<'r>(
    rules: &'r Rules,
    caller: &Caller,
    request: &Result<ConversationRequest, Refusal>,
    now: Timestamp,
) -> Decision<'r> {
    let action = request.as_ref().map_or(MESSAGE_BANK, ConversationRequest::action);
    let recorder = CallRecordBuilder::begin(rules, caller, Channel::Rest, action, now);
    let checked = caller.check(rules, Channel::Rest, now).and_then(|access| {
        // Ownership rests on the session's claims (PAP 5.3).
        caller.session.as_ref().ok_or_else(|| session::invalid("is missing"))?;
        Ok(ConversationCall::begin(rules, caller, access, request.clone()?, &recorder))
    });
    checked.unwrap_or_else(|refusal| recorder.refuse(refusal))
}

impl<'r> ConversationCall<'r> {
    pub(super) fn begin(
        rules: &'r Rules,
        caller: &Caller,
        access: Option<&AccessTokenWithGrant>,
        request: ConversationRequest,
        recorder: &CallRecordBuilder,
    ) -> Decision<'r> {
        let session = caller.session.clone();
        let call = Self {
            rules,
            request,
            session,
            access: access.cloned(),
            recorder: recorder.clone(),
            customer: None,
            earlier: None,
        };
        Decision::Converse(Box::new(call))
    }

    /// The caller's grant, unless they are signed out.
    pub fn grant(&self) -> Option<&Grant> {
        self.access.as_ref().map(|access| &*access.grant)
    }

    /// Takes the bank's latest view of the customer. Returns the look-up to make if the caller is signed in and that view
    /// is too old, as it would be for a read: a conversation can tell of accounts too.
    pub fn take_customer(
        &mut self,
        known: Option<Arc<CustomerProfile>>,
    ) -> Option<Cleared<CustomerLookup<'r>>> {
        let id = &self.access.as_ref()?.grant.customer;
        let now = self.recorder.now;
        self.customer = known.filter(|known| known.id() == id && known.is_fresh(now));
        self.customer.is_none().then(|| CustomerLookup::clear(self.rules, id, now))
    }

    /// The key under which this request is remembered. Its id is unique for the user (PAP 8.3). A caller who has neither
    /// a session nor a token is known only by the conversation that they name.
    pub fn request_key(&self) -> Option<Digest> {
        let id = self.request.post.as_ref()?.id.as_deref()?;
        let owner = match (&self.session, self.grant(), &self.request.target) {
            (Some(session), ..) => [session.client.as_str(), &session.user],
            (None, Some(grant), _) => [grant.id.as_str(), ""],
            (None, None, Target::Named(conversation)) => [conversation.as_str(), ""],
            (None, None, _) => return None,
        };
        Some(Digest::of_parts(&["conversation request", owner[0], owner[1], id].map(str::as_bytes)))
    }

    /// Takes in the request that was accepted under [`Self::request_key`]. A retry then only reads.
    pub fn take_earlier(&mut self, earlier: AcceptedRequest) {
        if self.request.post.as_ref().is_some_and(|post| post.fingerprint == earlier.fingerprint) {
            self.request.target = Target::Named(earlier.conversation.clone());
            self.recorder.record.repeat = true;
        }
        self.earlier = Some(earlier);
    }

    /// Whether the request is for the grant's latest conversation, whose id [`Self::take_latest`] must be given.
    pub fn wants_latest(&self) -> bool {
        matches!(self.request.target, Target::Latest)
    }

    /// Makes the request one for this conversation.
    pub fn take_latest(&mut self, id: ConversationId) {
        self.request.target = Target::Named(id);
    }

    /// The conversation that the store must read: the one that is named, or the parent of a new Direct Conversation.
    pub fn conversation_id(&self) -> Option<&ConversationId> {
        match &self.request.target {
            Target::Named(id) | Target::Direct { parent: id, .. } => Some(id),
            Target::New | Target::Latest => None,
        }
    }

    /// Makes a second acceptance of one invitation a request for the same Direct Conversation (PAP 8.10). Returns whether
    /// it did, in which case that conversation must be read in place of `parent`.
    pub fn follows_invitation(&mut self, parent: &Conversation) -> bool {
        let Target::Direct { invitation: Some(invitation), .. } = &self.request.target else { return false };
        let Some(direct) = parent.accepted(invitation).filter(|_| self.check_caller(parent).is_ok()) else {
            return false;
        };
        self.request.target = Target::Named(direct.clone());
        self.recorder.record.repeat = true;
        true
    }

    /// Whether it would start a conversation, so that [`Self::decide`] needs the counts.
    pub fn starts(&self) -> bool {
        matches!(self.request.target, Target::New | Target::Direct { .. })
    }

    /// Refuses the request, for a limit that the rules do not keep.
    pub fn refuse(self, refusal: Refusal) -> Answer {
        self.recorder.answer(Err(refusal))
    }

    fn check_caller(&self, conversation: &Conversation) -> Result<(), Refusal> {
        conversation.check_caller(self.rules, self.session.as_ref(), self.access.as_ref(), self.recorder.now)
    }

    /// Decides the request. `stored` is the conversation of [`Self::conversation_id`], and `relative` the one that
    /// changes with it.
    pub fn decide(
        self,
        stored: Option<StoredConversation>,
        relative: Option<StoredConversation>,
        counts: ConversationCounts,
    ) -> Result<ConversationStep, Box<Answer>> {
        self.step(stored, relative, counts).map_err(|refusal| Box::new(self.refuse(refusal)))
    }

    fn step(
        &self,
        stored: Option<StoredConversation>,
        relative: Option<StoredConversation>,
        counts: ConversationCounts,
    ) -> Result<ConversationStep, Refusal> {
        let Self { rules, request, recorder, earlier, .. } = self;
        let mut update = match (stored, &request.target) {
            (_, Target::New) => ConversationUpdate::of_new(rules, self.session.clone(), recorder.now),
            (Some(stored), _) => ConversationUpdate::of(rules, stored, relative, recorder.now),
            (None, _) => return Err(not_found()),
        };
        self.check_caller(update.conversation())?;
        if earlier
            .as_ref()
            .zip(request.post.as_ref())
            .is_some_and(|(it, post)| it.fingerprint != post.fingerprint)
        {
            let text = "That id was used for another request. Give each request an id of its own.";
            return Err(Refusal::new(Code::RequestIdConflict, text));
        }
        let customer = || self.customer.as_deref().ok_or_else(Refusal::unavailable);
        let signed_in = self.access.as_ref().map(|access| customer().map(|customer| (access, customer)));
        update.continue_as(rules, self.session.as_ref(), signed_in.transpose()?);
        if let Target::Direct { invitation, .. } = &request.target {
            update.open_direct(invitation.as_deref())?;
        }
        if self.starts() {
            self.check_room(counts)?;
        }

        let previous_message =
            earlier.as_ref().map_or(update.conversation().latest_message(), |it| it.previous_message);
        let mut accepted = None;
        if let Some(post) = request.post.clone().filter(|_| !recorder.record.repeat) {
            let conversation = update.conversation().id.clone();
            let request = AcceptedRequest { conversation, fingerprint: post.fingerprint, previous_message };
            let is_remembered = update.take(post)?;
            accepted = self.request_key().filter(|_| is_remembered).map(|key| (key, request));
        }
        Ok(ConversationStep {
            read: ConversationRead::of(request, update.conversation(), previous_message)?,
            entry: recorder.entry(),
            event_entries: update.record_as(|event, _| recorder.entry_of(event)),
            update,
            accepted,
        })
    }

    fn check_room(&self, counts: ConversationCounts) -> Result<(), Refusal> {
        if self.access.is_some() {
            let text = format!(
                "This agent may have {OPEN_A_GRANT} conversations open for one customer, and start \
                 {STARTS_A_GRANT_A_DAY} in a day. Go on with one of those, or close one."
            );
            let has_room = counts.open < OPEN_A_GRANT && counts.started < STARTS_A_GRANT_A_DAY;
            return if has_room { Ok(()) } else { Err(Refusal::new(Code::OverLimit, text)) };
        }
        let most = self.rules.conversations.as_ref().map_or(0, |policy| policy.signed_out_a_day);
        let text = "The bank takes no more signed-out conversations today. Have the customer sign in, or try tomorrow.";
        if counts.started < most.into() { Ok(()) } else { Err(Refusal::new(Code::SignInRequired, text)) }
    }
}

impl ConversationRead {
    /// Answers the request with `events`. The conversation or the caller's token may have changed while it waited, so
    /// both are checked again.
    pub fn answer(
        self,
        rules: &Rules,
        (caller, channel): (&Caller, Channel),
        conversation: Option<&Conversation>,
        events: Vec<(u32, ConversationEvent)>,
        now: Timestamp,
    ) -> Result<CallResult, Refusal> {
        let access = caller.check(rules, channel, now)?;
        let conversation = conversation.ok_or_else(not_found)?;
        conversation.check_caller(rules, caller.session.as_ref(), access, now)?;
        self.page(conversation, events).map(CallResult::Conversation)
    }
}
