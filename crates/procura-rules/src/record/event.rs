//! All that a record can tell of.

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
use crate::dispute::{Dispute, Export, LegalHold};
use crate::grant::Grant;
use crate::initiator::Initiator;
use crate::intent::IntentLayers;
use crate::money::Money;
use crate::outcome::{OperationState, Withdrawal};
use crate::passkey::{CustomerLogin, Passkey};
use crate::proof::{AcceptedProof, PresentationContext, Proof};
use crate::refusal::ProofFault;
use crate::session::RelayedApproval;
use crate::staff::StaffAction;
use crate::terms::{SignedMove, amount_in};
use crate::token::FamilyEnd;
use crate::{Channel, Code, CustomerId, DisputeId, FamilyId, Name, OperationId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Call(CallRecord),
    /// A read was admitted, but its reply was not the customer's, or never came.
    Withheld {
        action: Option<Name>,
        refused: Code,
    },
    /// The gateway read from the bank on its own account, to decide or to show something.
    Lookup {
        action: Option<Name>,
        operation: Option<OperationId>,
    },
    /// Signed-out or unverified calls that came too fast to be recorded one by one.
    Tally {
        calls: u64,
        since: Timestamp,
    },
    Consent {
        grant: Box<Grant>,
        offer: Box<ConsentOffer>,
        login: CustomerLogin,
        family: FamilyId,
        /// The reason that the agent gave, which the page showed as its own words.
        asked_because: Option<String>,
        /// `None` for a device sign-in.
        returns_to: Option<String>,
    },
    /// Credentials that an agent sent are about to go to the bank. They are not kept.
    CredentialCheck,
    /// An agent signed in with the customer's credentials. The customer saw no page.
    MediatedSignIn {
        grant: Box<Grant>,
        family: FamilyId,
    },
    Feedback {
        task: String,
        description: String,
    },
    SignOut {
        family: FamilyId,
        reason: FamilyEnd,
    },
    Disconnect {
        by: Initiator,
    },
    /// A grant that had expired was put away.
    Lapse,
    /// A credential was accepted. The presentation is sealed, since it holds the customer's identity.
    Proof {
        proof: Proof,
        presentation: String,
        asked: PresentationContext,
    },
    ProofRefused {
        fault: ProofFault,
    },
    /// An operation that is about to go to the bank rests on the identification sealed in this proof.
    Identification {
        operation: OperationId,
        proof: Proof,
    },
    /// The bank's signed offer. The customer signs its SHA-256 hash.
    Revision {
        operation: OperationId,
        jws: String,
        /// Whether the operation now waits for the customer.
        waits: bool,
    },
    Approval {
        operation: OperationId,
        revision: Digest,
        assertion: Assertion,
    },
    AppApproval {
        operation: OperationId,
        revision: Digest,
        signature: AppSignature,
    },
    /// Verifiable Intent's layers for the approval just before it. Alone they authorize nothing.
    Intent {
        operation: OperationId,
        layers: IntentLayers,
    },
    /// A payment is approved by a mandate that the customer signed.
    Mandated {
        operation: OperationId,
        revision: Digest,
        mandate: OperationId,
        /// `None` where the agent did not sign.
        agent_signature: Option<Fulfilment>,
    },
    /// The customer filled in a mandate on their own page. It counts only once they sign it.
    MandateDrafted {
        arguments: Option<Arc<Map<String, Value>>>,
        operation: Option<OperationId>,
        refused: Option<Code>,
    },
    /// The customer signed for mandates of earlier sign-ins to serve the one whose consent comes just before.
    MandatesMoved(Box<SignedMove>),
    MandateEnded {
        mandate: OperationId,
        why: Withdrawal,
    },
    Receipt {
        operation: OperationId,
        jws: String,
    },
    /// The agent's word that a revision was approved.
    RelayedApproval(RelayedApproval),
    /// A request is about to go to the bank's API. `request` is the hash of its bytes.
    Attempt {
        operation: OperationId,
        number: u32,
        request: Digest,
        /// The id of the identity proof that it rests on.
        proof: Option<Digest>,
        /// The sign-in that it is made for, whose own consent bounds it. Format 1 did not record this.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        sign_in: Option<FamilyId>,
    },
    Outcome {
        operation: OperationId,
        state: OperationState,
    },
    /// The bank reports that a payment took more than the customer signed for. It follows that payment's outcome.
    Overcharged {
        operation: OperationId,
        signed: Money,
        taken: Money,
        /// Whether all that is amiss is a figure that cannot be read, and so may be more.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_unreadable: bool,
    },
    /// The bank is about to be told of something that concerns the customer's security.
    Alert {
        event: String,
    },
    KeyAdded(Box<Passkey>),
    /// The bank's back end vouched for this key. The gateway saw no login.
    AppKeyAdded(Box<AppKey>),
    AppKeyRemoved {
        key_id: Digest,
    },
    KeysRemoved {
        credential_ids: Vec<String>,
        /// `None` where staff did it.
        login: Option<CustomerLogin>,
    },
    /// The outcome that follows is what staff found, and not what the bank's API said.
    Settled {
        operation: OperationId,
        by: Initiator,
    },
    /// Staff looked at this customer's records.
    Viewed,
    Register(RegistryChange),
    Staff(StaffAction),
    /// The customer has told the bank that they dispute these operations. It ends the agent's authority.
    /// Each later change to the dispute is one more of these.
    Notice(Box<Dispute>),
    DisputeClosed {
        dispute: DisputeId,
        /// The dispute that it has become part of, if it was not decided.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        absorbed_by: Option<DisputeId>,
    },
    /// The last record of each chain in a package.
    Export(Export),
    Erasure(Erasure),
    Hold(LegalHold),
    HoldReleased {
        customer: CustomerId,
    },
}

/// One call, allowed or refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallRecord {
    pub channel: Channel,
    pub family: Option<FamilyId>,
    /// The host whose key signed the request, by Web Bot Auth.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed_by: Option<String>,
    /// `None` where the caller asked for no action that the catalog has.
    pub action: Option<Name>,
    /// Whether that action changes anything.
    pub writes: bool,
    /// Only arguments that passed their checks are kept.
    pub arguments: Option<Arc<Map<String, Value>>>,
    pub operation: Option<OperationId>,
    /// An approval that the call carried, whether or not it counted.
    pub approval: Option<RelayedApproval>,
    /// Whether the call repeated an earlier one, and so started nothing.
    pub repeat: bool,
    pub refused: Option<Code>,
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
    pub fn event(&self) -> Event {
        Event::Proof {
            proof: self.proof.clone(),
            presentation: self.presentation.clone(),
            asked: self.asked.clone(),
        }
    }
}
