//! Operations: writes, from proposal to outcome.
//!
//! ```text
//! proposed ─ approved ─ performing ─ performed | failed
//!     │          │          └─ unknown ─ performed | failed
//!     │          └─ proposed (the terms moved) | failed | expired | cancelled
//!     └─ declined | expired | cancelled
//! ```
//!
//! Some moves are not in this diagram. A mandate is performed by its signature. An expired operation is proposed again, with
//! a new revision, when an approval is relayed too late (PAP Operations 6). A performed payment fails if the bank
//! later rejects it, or is unknown again if it was sent more than once. A failed one is performed if the bank turns out
//! to have accepted it. Staff can correct the outcome of whatever was sent.
//!
//! Each transition takes the operation as it was read under its customer's lock, and yields an [`OperationStep`].

mod approval;
mod approve;
mod bank_update;
mod batch;
mod charged;
mod disputed;
mod draft;
mod due;
mod files;
mod news;
mod perform;
mod poll;
mod receipt;
mod repeat;
mod report;
mod required_access;
mod requote;
mod row;
mod scheduled;
mod settle;
mod sign_in;
mod signed_mandate;
mod status_lookup;
mod step;
mod stored;
mod terms;
mod withdraw;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use procura_formats::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::approval::Approval;
pub use self::approval::ApprovedBy;
pub(crate) use self::approval::{MandateUse, OfferedTo};
pub use self::approve::{ApprovalSignature, ApproveError, VerifiedApproval};
pub use self::batch::{Batch, BatchError, BatchItem, LeftOut, OfferedRequest};
pub use self::charged::Overcharge;
pub use self::draft::RevisionDraft;
pub(crate) use self::draft::{Offer, OfferConditions};
pub use self::due::{DueOperation, RecoveryQueue};
pub use self::files::UploadError;
pub use self::news::NewsError;
pub use self::perform::{
    AttemptDecision, AttemptPlan, FreshLookups, Launch, LaunchParts, PreflightLookups, PreflightResults,
    RecentPayments,
};
pub use self::report::OperationReport;
pub(crate) use self::required_access::RequiredAccess;
pub use self::requote::{FreshQuote, QuoteLookups};
pub use self::row::OperationRow;
pub use self::scheduled::Reservation;
pub use self::signed_mandate::SignedMandate;
pub use self::step::OperationStep;
use self::stored::StoredOperation;
pub(crate) use self::terms::AskedAction;
use crate::agent::Agent;
use crate::arguments::Arguments;
use crate::bank::Tracking;
use crate::catalog::{Action, BankRequest, FileContent, RequiredApproval};
use crate::grant::Grant;
use crate::limits::DAY;
use crate::money::Money;
pub use crate::outcome::{
    BankReceipt, ChargedAmounts, FailureReason, OperationState, OperationStatus, SettlementState, Withdrawal,
};
use crate::proof::{AcceptedProof, ProofStatus};
use crate::record::{Actors, Event, RecordEntry};
use crate::session::PapSession;
pub use crate::terms::{Payment, Repeat, RepeatKind, Revision, RevisionClaims, TermLine, Terms};
use crate::{CustomerId, FamilyId, GrantId, Name, OperationId, Refusal, Rules};

/// Each revision is a core record, and an agent that repeats a call while a rate moves would make one every time.
pub(crate) const MAX_REVISIONS: u32 = 10;

/// How long the node that approved or sent an operation has to go on with it, before recovery takes it over.
const HANDOVER: SignedDuration = SignedDuration::from_secs(5);

/// How long an attempt may still reach the bank after it has left the gateway.
fn in_flight_for(rules: &Rules) -> SignedDuration {
    rules.bank_timeout + HANDOVER
}

/// One write that an agent asked for, such as a payment, from its first offer to its outcome.
///
/// The private `stored` module has the form in which it is stored, so these fields can change without changing that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "StoredOperation", into = "StoredOperation")]
pub struct Operation {
    /// The operation's id, which is also its idempotency key at the bank's API.
    id: OperationId,
    /// The grant under which it was first asked for.
    grant: GrantId,
    grant_version: u32,
    /// The customer for whom it is done.
    customer: CustomerId,
    /// The agent that asked for it.
    agent: Agent,
    /// The sign-in whose consent bounds it. `None` for an operation of stored format 1.
    sign_in: Option<FamilyId>,
    /// What a sign-in must have in order to see it, whatever the catalog has come to say.
    required_access: Option<RequiredAccess>,
    /// The hash of the arguments that the agent itself sent. `fingerprint` also covers the action's name and
    /// defaults, which a new catalog may change.
    sent_arguments_hash: Option<Digest>,
    /// The session in which its terms were last put to the agent, or approved by it.
    session: Option<PapSession>,
    /// The name that its action had in the catalog when it was asked for.
    action: Name,
    arguments: Map<String, Value>,
    /// Uploads are never stored, so only the call that brought them can send them.
    files: BTreeMap<Name, FileContent>,
    /// The hash of its action and arguments, which is equal for two calls that ask the same.
    fingerprint: Digest,
    /// The hash of the agent's idempotency key, if the agent sent one.
    idempotency_key: Option<Digest>,
    /// The latest terms that the bank has offered for it.
    revision: Revision,
    offered_to: OfferedTo,
    approval: Approval,
    proof_status: ProofStatus,
    /// The state as it was last stored. Read it through [`Self::state`], which also applies expiry.
    state: OperationState,
    /// The mandate that it made, if it proposed one and the customer has signed that.
    signed_mandate: Option<SignedMandate>,
    /// The bank's receipt as a JWS, once the operation is performed.
    signed_receipt: Option<String>,
    sent: Option<Submission>,
    /// Whether its outcome is what staff found, which the bank's API has not confirmed.
    settled_by_staff: bool,
    /// Whether the agent has been told that it was declined or failed.
    is_end_reported: bool,
    /// Whether it could not be sent, because the bank's API would not take the customer's own token.
    awaits_sign_in: bool,
    /// When it was first asked for.
    created_at: Timestamp,
    changed_at: Timestamp,
    /// When recovery must next look at it, on its way to an outcome.
    due_at: Option<Timestamp>,
}

/// What an operation keeps of its attempts, from the first time that it is sent. The fields' names are stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Submission {
    /// The request that a further attempt sends again. `None` for an upload, since files are not kept.
    request: Option<BankRequest>,
    first_at: Timestamp,
    last_at: Timestamp,
    attempts: u32,
    /// The last moment for another attempt. `None` where there may be none.
    resend_until: Option<Timestamp>,
    /// How to read replies and look the operation up. Stored format 1 did not keep this.
    #[serde(default)]
    tracking: Option<Box<Tracking>>,
    /// `None` until the bank has shown that it has a record of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_word: Option<Box<bank_update::LastBankStatus>>,
    /// The values that its request carried on from its quote, by which it can be looked up.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    carried: BTreeMap<Name, Value>,
    /// When to ask the bank about it next, while it is performed and its fate may still change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    poll_at: Option<Timestamp>,
    /// Whether the bank sent word of its outcome by itself. Its API may lag behind that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_from_news: bool,
    /// When the bank said that it will make no more payments of its schedule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    schedule_ended_at: Option<Timestamp>,
}

impl Operation {
    /// The operation's id, which is also its idempotency key at the bank's API.
    pub fn id(&self) -> &OperationId {
        &self.id
    }

    /// The grant under which it was first asked for.
    pub fn grant(&self) -> &GrantId {
        &self.grant
    }

    /// The customer for whom it is done.
    pub fn customer(&self) -> &CustomerId {
        &self.customer
    }

    /// The agent that asked for it.
    pub fn agent(&self) -> &Agent {
        &self.agent
    }

    /// The sign-in whose consent bounds it. `None` for an operation of stored format 1.
    pub fn sign_in(&self) -> Option<&FamilyId> {
        self.sign_in.as_ref()
    }

    /// Hands the operation to this sign-in, so that it is performed within what the customer allowed that one.
    pub(crate) fn for_sign_in(self, sign_in: Option<FamilyId>) -> Self {
        Self { sign_in, ..self }
    }

    pub(crate) fn sent_arguments_hash(&self) -> Option<Digest> {
        self.sent_arguments_hash
    }

    pub(crate) fn session(&self) -> Option<&PapSession> {
        self.session.as_ref()
    }

    /// Whether it is of this grant's customer and agent, under this grant or an earlier one.
    pub(crate) fn is_of(&self, grant: &Grant) -> bool {
        self.customer == grant.customer && self.agent.key() == grant.agent.key()
    }

    /// The name that its action had in the catalog when it was asked for.
    pub fn action(&self) -> &Name {
        &self.action
    }

    /// The hash of its action and arguments, which is equal for two calls that ask the same.
    pub fn fingerprint(&self) -> Digest {
        self.fingerprint
    }

    /// The hash of the agent's idempotency key, if the agent sent one.
    pub fn idempotency_key(&self) -> Option<Digest> {
        self.idempotency_key
    }

    /// The latest terms that the bank has offered for it.
    pub fn revision(&self) -> &Revision {
        &self.revision
    }

    /// When it was first asked for.
    pub fn created_at(&self) -> Timestamp {
        self.created_at
    }

    /// When recovery must next look at it. A mandate is due when it lapses, so it counts as open for as long as it
    /// stands, and whatever withdraws a customer's open operations ends it too.
    pub fn due_at(&self) -> Option<Timestamp> {
        self.due_at.or(self.signed_mandate.and_then(SignedMandate::stands_until))
    }

    /// Its state at `now`. An operation is expired from the moment that its revision is, whether or not that is stored
    /// yet.
    pub fn state(&self, now: Timestamp) -> &OperationState {
        if self.state.is_waiting() && self.revision.expires_at <= now {
            &OperationState::Expired
        } else {
            &self.state
        }
    }

    /// The bank's own reference for it, once the bank has accepted it.
    pub fn reference(&self) -> Option<&str> {
        if let OperationState::Performed(receipt) = &self.state { receipt.reference.as_deref() } else { None }
    }

    /// Notes that staff settled its outcome. This is for the migration from stored format 1, which had that fact only
    /// in the records.
    pub fn mark_settled_by_staff(self) -> Self {
        Self { settled_by_staff: true, ..self }
    }

    /// Whether its outcome rests on the staff's word alone.
    pub fn is_settled_by_staff(&self) -> bool {
        self.settled_by_staff
    }

    /// The state that its last record gave it.
    pub fn stored_state(&self) -> &OperationState {
        &self.state
    }

    /// Until when it counts as waiting for the customer, if it does.
    pub fn waits_until(&self) -> Option<Timestamp> {
        (self.state == OperationState::Proposed).then_some(self.revision.expires_at)
    }

    /// The identity proof that the customer must give before they can approve it.
    pub fn proof_due(&self, rules: &Rules, now: Timestamp) -> Option<&Name> {
        self.proof_status.due(rules, now).filter(|_| *self.state(now) == OperationState::Proposed)
    }

    /// Whether it needs a proof, and has never had one.
    pub(crate) fn lacks_proof(&self) -> bool {
        self.proof_status.required.is_some() && self.proof_status.proof.is_none()
    }

    /// Whether it waits for something other than the customer's approval, and so is counted apart.
    pub fn is_held_up(&self) -> bool {
        self.lacks_proof() || self.is_for_agent()
    }

    /// Whether it waits for the customer's approval, and not for the agent's signature under a mandate.
    pub fn waits_for_customer(&self, now: Timestamp) -> bool {
        *self.state(now) == OperationState::Proposed && !self.is_for_agent()
    }

    /// Whether an identity proof has been given for it, fresh or not.
    pub fn has_proof(&self) -> bool {
        self.proof_status.proof.is_some()
    }

    pub(crate) fn proof_status(&self) -> &ProofStatus {
        &self.proof_status
    }

    /// Takes a proof that the customer gave on its page. `None` if it has no use for it.
    pub fn prove(self, rules: &Rules, accepted: &AcceptedProof, now: Timestamp) -> Option<OperationStep> {
        let is_wanted =
            self.proof_due(rules, now) == Some(&accepted.proof.requirement) && accepted.grant == self.grant;
        let proof_status = ProofStatus { proof: Some(accepted.proof.clone()), ..self.proof_status.clone() };
        is_wanted.then(|| self.with(proof_status).step(rules, [], now))
    }

    pub(crate) fn with(self, proof_status: ProofStatus) -> Self {
        Self { proof_status, ..self }
    }

    /// Until when a call with the same arguments and no idempotency key counts as a retry of this operation.
    pub fn repeats_until(&self) -> Option<Timestamp> {
        match self.state {
            OperationState::Proposed | OperationState::Approved => Some(self.revision.expires_at),
            OperationState::Performing | OperationState::Unknown => Some(Timestamp::MAX),
            OperationState::Performed(_) if self.schedule_ended_at().is_some() => None,
            OperationState::Performed(_) => match self.signed_mandate {
                Some(mandate) => mandate.stands_until().map(|until| until.min(self.changed_at + DAY)),
                None => Some(self.changed_at + DAY),
            },
            _ if self.has_unreported_end() => Some(self.changed_at + DAY),
            _ => None,
        }
    }

    /// Whether it was declined or failed, and the agent has not been told yet. Until then, a repeat of the call must
    /// get that answer, and must not ask the customer again.
    pub fn has_unreported_end(&self) -> bool {
        !self.is_end_reported && matches!(self.state, OperationState::Declined | OperationState::Failed(_))
    }

    /// Notes that the agent has been told that it was declined or failed.
    pub fn mark_end_reported(mut self) -> OperationStep {
        self.is_end_reported = true;
        OperationStep { operation: self, entries: Vec::new() }
    }

    /// When the customer declined it, if they did.
    pub fn declined_at(&self) -> Option<Timestamp> {
        (self.state == OperationState::Declined).then_some(self.changed_at)
    }

    /// Whether an attempt was ever made, whatever came of it.
    pub fn was_sent(&self) -> bool {
        self.sent.is_some()
    }

    /// When it went to the bank, if it was or may have been performed.
    pub fn sent_at(&self) -> Option<Timestamp> {
        let counts = matches!(
            self.state,
            OperationState::Performing | OperationState::Unknown | OperationState::Performed(_)
        );
        self.sent.as_ref().filter(|_| counts).map(|sent| sent.first_at)
    }

    /// What it counts against the spending limits, from [`Self::sent_at`]: what was signed, or what the bank took if
    /// that is more. `None` unless it is a payment whose money has not come back.
    pub fn debit(&self) -> Option<Money> {
        let signed = self.revision.terms.payment.as_ref().filter(|_| !self.has_come_back())?.debit;
        let taken = self.overcharge().map(|overcharge| overcharge.taken);
        Some(taken.filter(|taken| taken.minor_units() > signed.minor_units()).unwrap_or(signed))
    }

    /// How far it has got at the bank, if it is performed and the bank has said.
    pub fn settlement(&self) -> Option<SettlementState> {
        if let OperationState::Performed(receipt) = &self.state { receipt.settlement } else { None }
    }

    fn has_come_back(&self) -> bool {
        self.settlement() == Some(SettlementState::Returned)
    }

    /// Its action, if it was or may yet be performed with no signature of the customer's. Those have a daily limit.
    pub fn unsigned_action(&self) -> Option<&Name> {
        let counts = self.state == OperationState::Approved || self.sent_at().is_some();
        (counts && self.approval() != RequiredApproval::Customer).then_some(&self.action)
    }

    pub(crate) fn arguments(
        &self,
        rules: &Rules,
        name: &Name,
        action: &Action,
    ) -> Result<Arguments, Refusal> {
        Arguments::restore(rules, name, action, &self.arguments, &self.files)
    }

    fn enter(&mut self, state: OperationState, now: Timestamp) {
        self.due_at = match state {
            OperationState::Proposed => Some(self.revision.expires_at),
            OperationState::Approved => Some(now + HANDOVER),
            OperationState::Performing | OperationState::Unknown => Some(now),
            _ => None,
        };
        self.state = state;
        self.changed_at = now;
        self.awaits_sign_in = false;
    }

    fn conclude(mut self, rules: &Rules, state: OperationState, now: Timestamp) -> OperationStep {
        self.enter(state.clone(), now);
        let event = Event::Outcome { operation: self.id.clone(), state };
        self.step(rules, [event], now)
    }

    fn step(self, rules: &Rules, events: impl IntoIterator<Item = Event>, now: Timestamp) -> OperationStep {
        let entries = events.into_iter().map(|event| self.entry(rules, event, now)).collect();
        OperationStep { operation: self, entries }
    }

    fn lookup_entry(&self, rules: &Rules, now: Timestamp) -> RecordEntry {
        let event = Event::Lookup { action: Some(self.action.clone()), operation: Some(self.id.clone()) };
        self.entry(rules, event, now)
    }

    fn entry(&self, rules: &Rules, event: Event, now: Timestamp) -> RecordEntry {
        let actors = Actors::Grant {
            id: self.grant.clone(),
            version: self.grant_version,
            customer: self.customer.clone(),
            agent: self.agent.clone(),
            standing: rules.trust(&self.agent, now),
        };
        RecordEntry::new(actors, event, now).in_session(self.session.clone())
    }
}
