//! Every event that a record can hold.

use std::sync::Arc;

use jiff::Timestamp;
use procura_formats::Digest;
use procura_formats::intent::Fulfilment;
use procura_formats::webauthn::Assertion;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Erasure;
use crate::agent::RegistryChange;
use crate::app_key::{AppKey, AppSignature};
use crate::consent::ConsentOffer;
use crate::conversation::ConversationEvent;
use crate::dispute::{Dispute, Export, LegalHold};
use crate::grant::Grant;
use crate::initiator::Initiator;
use crate::intent::IntentLayers;
use crate::money::Money;
use crate::narrowing::Narrowing;
use crate::outcome::{OperationState, Withdrawal};
use crate::passkey::{CustomerLogin, Passkey};
use crate::proof::{AcceptedProof, PresentationContext, Proof};
use crate::refusal::ProofFault;
use crate::session::RelayedApproval;
use crate::staff::StaffAction;
use crate::terms::{SignedApplication, SignedMove, amount_in};
use crate::token::FamilyEnd;
use crate::widening::{Widening, WideningSignature};
use crate::{Channel, Code, ConversationId, CustomerId, DisputeId, FamilyId, Name, OperationId};

/// What a record says has happened. The names of the variants and fields are part of the evidence format, and
/// `tests/stored_forms` pins them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// An agent made a call, which was allowed or refused.
    Call(CallRecord),
    /// A read was admitted, but its reply was not the customer's, or never came.
    Withheld {
        /// The action that was read.
        action: Option<Name>,
        /// The code of the refusal that the agent got instead.
        refused: Code,
    },
    /// The gateway read from the bank on its own account, to decide or to show something.
    Lookup {
        /// The action that the look-up was for, if it was for one.
        action: Option<Name>,
        /// The operation that the look-up was for, if it was for one.
        operation: Option<OperationId>,
    },
    /// Signed-out or unverified calls that came too fast to be recorded one by one.
    Tally {
        /// How many such calls there were.
        calls: u64,
        /// When the count began.
        since: Timestamp,
    },
    /// The customer allowed a sign-in on the consent page.
    Consent {
        /// The grant as this consent left it.
        grant: Box<Grant>,
        /// All that the page put to the customer.
        offer: Box<ConsentOffer>,
        /// How the customer had logged in at the bank.
        login: CustomerLogin,
        /// The sign-in that was allowed.
        family: FamilyId,
        /// The reason that the agent gave, which the page showed as its own words.
        asked_because: Option<String>,
        /// Where the customer's browser was sent afterwards. `None` for a device sign-in.
        returns_to: Option<String>,
    },
    /// The customer gave one sign-in more access, on their own page.
    Widened {
        /// What they added.
        terms: Box<Widening>,
        /// Their signature, if it concerns money.
        signature: Option<WideningSignature>,
        /// How the customer had logged in at the bank.
        login: CustomerLogin,
        /// The reason that the agent gave, which the page showed as its own words.
        asked_because: Option<String>,
    },
    /// The customer took some of the agent's access away, on their own page.
    Narrowed {
        /// What they took away.
        terms: Box<Narrowing>,
        /// How the customer had logged in at the bank.
        login: CustomerLogin,
    },
    /// Credentials that an agent sent are about to go to the bank. They are not kept.
    CredentialCheck,
    /// An agent signed in with the customer's credentials. The customer saw no page.
    MediatedSignIn {
        /// The grant as this sign-in left it.
        grant: Box<Grant>,
        /// The sign-in that was made.
        family: FamilyId,
    },
    /// An agent reported a task that it could not do.
    Feedback {
        /// The task, in the agent's words.
        task: String,
        /// What went wrong, in the agent's words.
        description: String,
    },
    /// Something was said or done in a conversation between the agent and the bank.
    Conversation {
        /// The conversation.
        conversation: ConversationId,
        /// The event, with its own time. One from before the sign-in is recorded when the agent signs in.
        event: ConversationEvent,
    },
    /// One sign-in ended, and its tokens with it.
    SignOut {
        /// The sign-in that ended.
        family: FamilyId,
        /// Why it ended.
        reason: FamilyEnd,
    },
    /// The grant was ended before its time.
    Disconnect {
        /// Who ended it.
        by: Initiator,
    },
    /// The gateway closed a grant that had expired.
    Lapse,
    /// A credential was accepted. The presentation is sealed, since it holds the customer's identity.
    Proof {
        /// The requirement that the credential met, and when.
        proof: Proof,
        /// What the wallet sent, sealed.
        presentation: String,
        /// What the bank had asked the wallet for, so that the presentation can be checked again.
        asked: PresentationContext,
    },
    /// An identity proof was not accepted.
    ProofRefused {
        /// Why it was not accepted.
        fault: ProofFault,
    },
    /// An operation that is about to go to the bank rests on the identification sealed in this proof.
    Identification {
        /// The operation that is about to be sent.
        operation: OperationId,
        /// The proof that holds the identification.
        proof: Proof,
    },
    /// An applicant signed their application. With the proof before it, this is the record of their identification.
    Applied {
        /// The application.
        operation: OperationId,
        /// The terms, the signature and, under seal, what they typed.
        signed: Box<SignedApplication>,
    },
    /// The bank's signed offer. The customer signs its SHA-256 hash.
    Revision {
        /// The operation that the offer is for.
        operation: OperationId,
        /// The offer, as a JWS over [`crate::operation::RevisionClaims`].
        jws: String,
        /// Whether the operation now waits for the customer.
        waits: bool,
    },
    /// The customer signed a revision with a passkey.
    Approval {
        /// The operation that was approved.
        operation: OperationId,
        /// The hash of the revision, which was the passkey's challenge if it was signed alone.
        revision: Digest,
        /// The hashes of all the revisions that were signed together, this one among them. Empty if it was signed alone.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        batch: Vec<Digest>,
        /// The passkey's signature.
        assertion: Assertion,
    },
    /// The customer signed a revision in the bank's app.
    AppApproval {
        /// The operation that was approved.
        operation: OperationId,
        /// The hash of the revision, which is what the app signed if it was signed alone.
        revision: Digest,
        /// The hashes of all the revisions that were signed together, this one among them. Empty if it was signed alone.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        batch: Vec<Digest>,
        /// The app's signature, with the id of its key.
        signature: AppSignature,
    },
    /// Verifiable Intent's layers for the approval just before it. Alone they authorize nothing.
    Intent {
        /// The operation that was approved.
        operation: OperationId,
        /// Layers 1 and 2.
        layers: IntentLayers,
    },
    /// A payment is approved by a mandate that the customer signed.
    Mandated {
        /// The payment that was approved.
        operation: OperationId,
        /// The hash of the payment's revision.
        revision: Digest,
        /// The mandate that covers it.
        mandate: OperationId,
        /// The agent's layer 3 over the payment. `None` where the mandate does not have the agent sign.
        agent_signature: Option<Fulfilment>,
    },
    /// The customer filled in a mandate on their own page. It counts only once they sign it.
    MandateDrafted {
        /// What the customer filled in, if that passed its checks.
        arguments: Option<Arc<Map<String, Value>>>,
        /// The operation that proposes the mandate, if one was made.
        operation: Option<OperationId>,
        /// The code of the refusal. A sound draft has one too, which says that it needs approval.
        refused: Option<Code>,
    },
    /// The customer signed for mandates of earlier sign-ins to serve the one whose consent comes just before.
    MandatesMoved(Box<SignedMove>),
    /// A mandate was ended before its time.
    MandateEnded {
        /// The mandate that ended.
        mandate: OperationId,
        /// What ended it.
        why: Withdrawal,
    },
    /// The bank signed a receipt for an operation that it performed.
    Receipt {
        /// The operation that was performed.
        operation: OperationId,
        /// The receipt, as a JWS.
        jws: String,
    },
    /// The agent said that a revision was approved. This proves no more than that it said so.
    RelayedApproval(RelayedApproval),
    /// A write is about to go to the bank's API.
    Attempt {
        /// The operation that is sent.
        operation: OperationId,
        /// Which attempt this is, counting from 1.
        number: u32,
        /// The hash of the request's method, target and body.
        request: Digest,
        /// The id of the identity proof that it rests on.
        proof: Option<Digest>,
        /// The sign-in that it is made for, whose own consent bounds it. Format 1 did not record this.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        sign_in: Option<FamilyId>,
    },
    /// An operation reached an outcome, or its outcome changed.
    Outcome {
        /// The operation whose outcome this is.
        operation: OperationId,
        /// The state that it now has.
        state: OperationState,
    },
    /// The bank reports that a payment took more than the customer signed for. It follows that payment's outcome.
    Overcharged {
        /// The payment in question.
        operation: OperationId,
        /// The total that the customer signed for.
        signed: Money,
        /// The total that the bank reports, in the signed currency.
        taken: Money,
        /// Whether all that is amiss is a figure that cannot be read, and so may be more.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_unreadable: bool,
    },
    /// The bank is about to be told of something that concerns the customer's security.
    Alert {
        /// What the bank is told of, such as `passkey_added`.
        event: String,
    },
    /// The customer added a passkey.
    KeyAdded(Box<Passkey>),
    /// The bank's back end vouched for this key. The gateway saw no login.
    AppKeyAdded(Box<AppKey>),
    /// One of the customer's app keys was removed.
    AppKeyRemoved {
        /// The key's JWK thumbprint.
        key_id: Digest,
    },
    /// The customer's keys were removed, as after a lost phone.
    KeysRemoved {
        /// The ids of the passkeys that were removed.
        credential_ids: Vec<String>,
        /// How the customer had logged in at the bank. `None` where staff removed the keys.
        login: Option<CustomerLogin>,
        /// Whether the customer chose to remove just this passkey, and keeps their others.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        keeps_others: bool,
    },
    /// The outcome that follows is what staff found, and not what the bank's API said.
    Settled {
        /// The operation that was settled.
        operation: OperationId,
        /// Who settled it.
        by: Initiator,
    },
    /// Staff looked at this customer's records.
    Viewed,
    /// The agent registry was changed.
    Register(RegistryChange),
    /// Staff did something in the back office. This is in the staff's own chain.
    Staff(StaffAction),
    /// The customer has told the bank that they dispute these operations. It ends the agent's authority.
    /// Each later change to the dispute is one more of these.
    Notice(Box<Dispute>),
    /// The customer reported a payment on its own page. This is in their own chain, beside the `Notice` in the grant's.
    Reported {
        /// The dispute that the payment is now in.
        dispute: DisputeId,
        /// The payment.
        operation: OperationId,
    },
    /// A dispute was closed.
    DisputeClosed {
        /// The dispute that was closed.
        dispute: DisputeId,
        /// The dispute that it has become part of, if it was not decided.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        absorbed_by: Option<DisputeId>,
    },
    /// A package was made. This is the last record of each chain in that package.
    Export(Export),
    /// The bodies of some of this chain's records were erased.
    Erasure(Erasure),
    /// This chain's oldest routine records were deleted, because their retention had passed.
    Pruned {
        /// No routine record up to this number is left.
        through: i64,
    },
    /// Staff put a customer's records under a legal hold.
    Hold(LegalHold),
    /// Staff released a legal hold.
    HoldReleased {
        /// The customer whose records may be erased again.
        customer: CustomerId,
    },
}

/// One call, allowed or refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallRecord {
    /// The protocol that the call came by.
    pub channel: Channel,
    /// The sign-in whose token the call carried, if the gateway knew the token.
    pub family: Option<FamilyId>,
    /// The host whose key signed the request, by Web Bot Auth.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed_by: Option<String>,
    /// The action that was called. `None` where the catalog has no such action.
    pub action: Option<Name>,
    /// Whether that action changes anything.
    pub writes: bool,
    /// The arguments, if they passed their checks. Others are not kept.
    pub arguments: Option<Arc<Map<String, Value>>>,
    /// The operation that the call made, or was about.
    pub operation: Option<OperationId>,
    /// An approval that the call carried, whether or not it counted.
    pub approval: Option<RelayedApproval>,
    /// Whether the call repeated an earlier one, and so started nothing.
    pub repeat: bool,
    /// The code of the refusal, or `None` if the call was allowed.
    pub refused: Option<Code>,
    /// For a refused payment that the bank had quoted, the name of its payee.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payee: Option<Box<str>>,
    /// For a payment that was over a spending limit, that limit in words for the customer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Box<str>>,
}

impl CallRecord {
    /// The amount that the call named, if it named one.
    pub fn amount(&self) -> Option<Money> {
        amount_in(self.arguments.as_ref()?)
    }
}

impl Event {
    /// The operation that it tells of, if any.
    pub fn operation(&self) -> Option<OperationId> {
        match self {
            Self::Call(CallRecord { operation, .. })
            | Self::Lookup { operation, .. }
            | Self::MandateDrafted { operation, .. } => operation.clone(),
            Self::Identification { operation, .. }
            | Self::Applied { operation, .. }
            | Self::Revision { operation, .. }
            | Self::Approval { operation, .. }
            | Self::AppApproval { operation, .. }
            | Self::Intent { operation, .. }
            | Self::Mandated { operation, .. }
            | Self::MandateEnded { mandate: operation, .. }
            | Self::Receipt { operation, .. }
            | Self::Settled { operation, .. }
            | Self::Overcharged { operation, .. }
            | Self::Attempt { operation, .. }
            | Self::Outcome { operation, .. } => Some(operation.clone()),
            Self::RelayedApproval(approval) => OperationId::parse(&approval.operation_id),
            _ => None,
        }
    }
}

impl AcceptedProof {
    /// The event that records this proof.
    pub fn event(&self) -> Event {
        Event::Proof {
            proof: self.proof.clone(),
            presentation: self.presentation.clone(),
            asked: self.asked.clone(),
        }
    }
}
