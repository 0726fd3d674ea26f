//! Records: what is written down, and how it is chained.

use std::fmt;

use jiff::Timestamp;
use procura_formats::Digest;
use procura_formats::intent::Fulfilment;
use procura_formats::webauthn::Assertion;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::agent::{Agent, Standing};
use crate::app_key::{AppKey, AppSignature};
use crate::catalog::{AMOUNT, CURRENCY};
use crate::consent::Offer;
use crate::grant::{Epoch, Grant};
use crate::intent::Layers;
use crate::money::{Currency, Money};
use crate::operation::{Operation, State, Withdrawal};
use crate::passkey::{Login, Passkey};
use crate::proof::{Proof, ProofFault};
use crate::session::{Relayed, Session};
use crate::token::FamilyEnd;
use crate::{Channel, Code, CustomerId, FamilyId, GrantId, Name, OperationId, Rules};

/// A numbered sequence of records.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Chain {
    Grant(GrantId),
    /// What concerns a customer but no one agent, such as their keys.
    Customer(CustomerId),
    /// Calls that are signed out or unverified.
    Public,
    /// What agents have reported that they could not do.
    Feedback,
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Grant(id) => id.fmt(f),
            Self::Customer(id) => write!(f, "customer:{id}"),
            Self::Public => f.write_str("public"),
            Self::Feedback => f.write_str("feedback"),
        }
    }
}

/// Who acted, and for whom.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Actors {
    Grant {
        id: GrantId,
        version: u32,
        customer: CustomerId,
        agent: Agent,
        standing: Standing,
    },
    Customer(CustomerId),
    /// An agent that is signing in, before anybody knows for whom.
    Agent(Agent),
    SignedOut,
    /// The caller's token is not one that the gateway knows.
    Unverified,
}

impl Actors {
    pub fn of(rules: &Rules, grant: &Grant) -> Self {
        Self::Grant {
            id: grant.id.clone(),
            version: grant.version,
            customer: grant.customer.clone(),
            agent: grant.agent.clone(),
            standing: rules.agents.standing(&grant.agent),
        }
    }

    pub fn customer(&self) -> Option<&CustomerId> {
        match self {
            Self::Grant { customer, .. } | Self::Customer(customer) => Some(customer),
            Self::Agent(_) | Self::SignedOut | Self::Unverified => None,
        }
    }

    pub fn agent(&self) -> Option<&Agent> {
        match self {
            Self::Grant { agent, .. } | Self::Agent(agent) => Some(agent),
            _ => None,
        }
    }
}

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
        offer: Box<Offer>,
        login: Login,
        family: FamilyId,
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
    Disconnect,
    /// A grant that had expired was put away.
    Lapse,
    /// A credential was accepted. The presentation is sealed, since it holds the customer's identity.
    Proof {
        proof: Proof,
        presentation: String,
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
        layers: Layers,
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
        arguments: Option<Map<String, Value>>,
        operation: Option<OperationId>,
        refused: Option<Code>,
    },
    MandateEnded {
        mandate: OperationId,
        why: Withdrawal,
    },
    Receipt {
        operation: OperationId,
        jws: String,
    },
    /// The agent's word that a revision was approved.
    RelayedApproval(Relayed),
    /// A request is about to go to the bank's API. `request` is the hash of its bytes.
    Attempt {
        operation: OperationId,
        number: u32,
        request: Digest,
        /// The id of the identity proof that it rests on.
        proof: Option<Digest>,
    },
    Outcome {
        operation: OperationId,
        state: State,
    },
    /// The bank is about to be told of something that concerns the customer's security.
    Notice {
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
        login: Login,
    },
}

/// One call, allowed or refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallRecord {
    pub channel: Channel,
    pub family: Option<FamilyId>,
    /// `None` where the caller asked for no action that the catalog has.
    pub action: Option<Name>,
    /// Only arguments that passed their checks are kept.
    pub arguments: Option<Map<String, Value>>,
    pub operation: Option<OperationId>,
    /// An approval that the call carried, whether or not it counted.
    pub approval: Option<Relayed>,
    /// Whether the call repeated an earlier one, and so started nothing.
    pub repeat: bool,
    pub refused: Option<Code>,
}

impl CallRecord {
    /// The amount that the call named, if it named one.
    pub fn amount(&self) -> Option<Money> {
        let argument = |name: &str| self.arguments.as_ref()?.get(name)?.as_str();
        Money::positive(argument(AMOUNT)?, Currency::parse(argument(CURRENCY)?)?).ok()
    }
}

impl Event {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Call(_) => "call",
            Self::Withheld { .. } => "withheld",
            Self::Lookup { .. } => "lookup",
            Self::Tally { .. } => "tally",
            Self::Consent { .. } => "consent",
            Self::SignOut { .. } => "sign_out",
            Self::CredentialCheck => "credential_check",
            Self::MediatedSignIn { .. } => "mediated_sign_in",
            Self::Feedback { .. } => "feedback",
            Self::RelayedApproval(_) => "relayed_approval",
            Self::Disconnect => "disconnect",
            Self::Lapse => "lapse",
            Self::Proof { .. } => "proof",
            Self::ProofRefused { .. } => "proof_refused",
            Self::Identification { .. } => "identification",
            Self::Revision { .. } => "revision",
            Self::Approval { .. } => "approval",
            Self::AppApproval { .. } => "app_approval",
            Self::AppKeyAdded(_) => "app_key_added",
            Self::AppKeyRemoved { .. } => "app_key_removed",
            Self::Intent { .. } => "intent",
            Self::Mandated { .. } => "mandated",
            Self::MandateDrafted { .. } => "mandate_drafted",
            Self::MandateEnded { .. } => "mandate_ended",
            Self::Receipt { .. } => "receipt",
            Self::Attempt { .. } => "attempt",
            Self::Outcome { .. } => "outcome",
            Self::Notice { .. } => "notice",
            Self::KeyAdded(_) => "key_added",
            Self::KeysRemoved { .. } => "keys_removed",
        }
    }
}

/// A record's body, before it has a place in its chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    pub actors: Actors,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Session>,
    pub event: Event,
    /// The epoch that the decision relied on. The store refuses the entry if it has moved.
    #[serde(skip)]
    epoch: Option<Epoch>,
}

impl Entry {
    pub fn new(actors: Actors, event: Event, at: Timestamp) -> Self {
        Self { at, actors, session: None, event, epoch: None }
    }

    pub fn in_session(self, session: Option<Session>) -> Self {
        Self { session, ..self }
    }

    /// Another record of the same actors, session and moment.
    pub(crate) fn then(&self, event: Event) -> Self {
        Self::new(self.actors.clone(), event, self.at).in_session(self.session.clone())
    }

    pub fn chain(&self) -> Chain {
        match (&self.actors, &self.event) {
            (Actors::Grant { id, .. }, _) => Chain::Grant(id.clone()),
            (Actors::Customer(id), _) => Chain::Customer(id.clone()),
            (_, Event::Feedback { .. }) => Chain::Feedback,
            _ => Chain::Public,
        }
    }

    pub(crate) fn relying_on(self, epoch: Option<Epoch>) -> Self {
        Self { epoch, ..self }
    }

    pub fn epoch(&self) -> Option<Epoch> {
        self.epoch
    }
}

/// A change to an operation with the records of it. The store keeps both or neither.
#[derive(Clone, Debug)]
#[must_use]
pub struct Step {
    pub(crate) operation: Operation,
    pub(crate) entries: Vec<Entry>,
}

impl Step {
    pub fn operation(&self) -> &Operation {
        &self.operation
    }

    pub fn into_parts(self) -> (Operation, Vec<Entry>) {
        (self.operation, self.entries)
    }
}

/// The end of a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub length: i64,
    pub hash: Digest,
}

impl Head {
    pub const EMPTY: Self = Self { length: 0, hash: Digest::ZERO };

    /// The head after one more record. The body enters by a salted hash alone, so that it can be
    /// erased, with its salt, and leave the chain whole.
    pub fn extend(self, chain: &str, kind: &str, body_hash: &Digest) -> Self {
        let length = self.length.saturating_add(1);
        let (previous, number) = (self.hash.as_bytes(), length.to_be_bytes());
        let parts: [&[u8]; 6] =
            [b"procura record 1", previous, chain.as_bytes(), &number, kind.as_bytes(), body_hash.as_bytes()];
        Self { length, hash: Digest::of_parts(&parts) }
    }

    /// The head after a stored record, if that is the one that comes next.
    pub fn follow(self, chain: &Chain, record: &Record) -> Option<Self> {
        let next = self.extend(&chain.to_string(), &record.kind, &record.body_hash);
        let is_next = next == Self { length: record.number, hash: record.hash };
        (is_next && body_hash(&record.salt, &record.body) == record.body_hash).then_some(next)
    }
}

pub fn body_hash(salt: &str, body: &str) -> Digest {
    Digest::of_parts(&[salt.as_bytes(), body.as_bytes()])
}

/// A record as it is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Counts from 1 in each chain.
    pub number: i64,
    pub kind: String,
    pub salt: String,
    /// An [`Entry`] as JSON: the very bytes that were hashed.
    pub body: String,
    pub body_hash: Digest,
    pub hash: Digest,
}

impl Record {
    pub fn entry(&self) -> serde_json::Result<Entry> {
        serde_json::from_str(&self.body)
    }
}

/// Follows a chain from its start. Fails with the number of the first record that does not belong.
pub fn verify(chain: &Chain, records: &[Record]) -> Result<Head, i64> {
    records.iter().try_fold(Head::EMPTY, |head, record| head.follow(chain, record).ok_or(head.length + 1))
}
