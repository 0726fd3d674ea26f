//! Identity proofs, and the bridge from a credential to a grant.
//!
//! A [`ProofChallenge`] ties a nonce to one grant and requirement. [`ProofChallenge::examine`] checks what a wallet
//! answered, and [`ExaminedCredential::conclude`] that it is not revoked and is of the grant's own customer. A
//! [`Proof`] then lets an operation go on to the customer's signature. It never stands in for that.

mod examine;

use jiff::{SignedDuration, Timestamp};
use procura_formats::Digest;
use procura_formats::credential::Format;
use procura_formats::seal::SealKey;
use serde::{Deserialize, Serialize};

pub use self::examine::{AcceptedProof, ExaminedCredential, PresentationContext};
pub use crate::catalog::CredentialIssuer;
use crate::catalog::{Action, Assurance};
use crate::grant::Grant;
use crate::limits::{DAY, SpendingTotals};
pub use crate::person::PersonDetails;
pub use crate::refusal::ProofFault;
use crate::session::PapSession;
use crate::terms::Terms;
use crate::token::{StoredToken, TokenWithGrant};
use crate::{CustomerId, FamilyId, GrantId, Name, OperationId, Rules};

/// Long enough for a relay to a wallet, and for the customer to find their phone.
pub const CHALLENGE_LIFE: SignedDuration = SignedDuration::from_mins(15);

/// What a nonce was issued for. It is stored under the nonce.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProofChallenge {
    pub grant: GrantId,
    pub customer: CustomerId,
    pub requirement: Name,
    pub asked_by: ProofRequester,
    /// The key that the response may be encrypted to, sealed.
    pub key: String,
    pub expires_at: Timestamp,
    pub used: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ProofRequester {
    Agent {
        family: FamilyId,
        session: Option<PapSession>,
    },
    /// The bank's own page for this operation.
    Page(OperationId),
}

impl ProofChallenge {
    /// A nonce belongs to one grant and requirement, and works once.
    pub fn check(&self, grant: &Grant, requirement: &Name, now: Timestamp) -> Result<(), ProofFault> {
        match self {
            _ if self.grant != grant.id || !grant.is_live(now) => Err(ProofFault::WrongGrant),
            _ if self.requirement != *requirement => Err(ProofFault::WrongRequirement),
            Self { used: true, .. } => Err(ProofFault::Replayed),
            Self { expires_at, .. } if *expires_at <= now => Err(ProofFault::RequestExpired),
            _ => Ok(()),
        }
    }
}

/// That the customer showed a credential which met a requirement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proof {
    /// The hash of the presentation.
    pub id: Digest,
    pub requirement: Name,
    pub verified_at: Timestamp,
    pub assurance: Assurance,
    /// An [`Identification`], sealed.
    identification: String,
}

/// What the Customer Identification Program rule has a bank keep (31 CFR 1020.220(a)(3)).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identification {
    pub person: PersonDetails,
    pub format: Format,
    pub document_type: String,
    pub document_number: Option<String>,
    /// The configuration's name for the issuer, and the subject of the certificate that signed.
    pub issuer: Name,
    pub signer: String,
    pub issued_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    /// Whether it is a government's document, and so documentary verification under the rule.
    pub documentary: bool,
    pub method: String,
    pub result: String,
    pub verified_at: Timestamp,
}

impl Proof {
    /// Whether it meets this requirement, and is still as fresh as that asks.
    pub(crate) fn meets(&self, rules: &Rules, requirement: &Name, now: Timestamp) -> bool {
        let is_fresh = rules
            .catalog
            .requirement(requirement)
            .is_some_and(|asked| now < self.verified_at + asked.fresh_for());
        self.requirement == *requirement && is_fresh
    }

    /// Whether its requirement asks for the identification record to be kept.
    pub(crate) fn identifies(&self, rules: &Rules) -> bool {
        rules.catalog.requirement(&self.requirement).is_some_and(|asked| asked.identification)
    }

    /// Opens the presentation in this proof's record.
    pub fn presentation(&self, sealed: &str, seal: &SealKey) -> Option<String> {
        seal.open(&["presentation", &self.id.to_string()], sealed)
    }

    pub fn identification(&self, seal: &SealKey) -> Option<Identification> {
        seal.open(&["identification", &self.id.to_string()], &self.identification)
    }
}

/// The proof that an operation needs, and the one that it has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProofStatus {
    pub(crate) required: Option<Name>,
    pub(crate) proof: Option<Proof>,
}

impl ProofStatus {
    pub(crate) fn new(action: &Action, terms: &Terms, totals: SpendingTotals, proof: Option<Proof>) -> Self {
        let debit = terms.payment.as_ref().map(|payment| payment.debit);
        let rule = action.proof.as_ref().filter(|rule| rule.applies(debit, totals));
        Self { required: rule.map(|rule| rule.name.get().clone()), proof }
    }

    /// The requirement that is not met at `now`.
    pub(crate) fn due(&self, rules: &Rules, now: Timestamp) -> Option<&Name> {
        self.required
            .as_ref()
            .filter(|name| !self.proof.as_ref().is_some_and(|proof| proof.meets(rules, name, now)))
    }
}

/// x401's Verification Token. It hangs from a family, so whatever ends that or its grant ends this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VerificationToken {
    pub proof: Proof,
    pub session: Option<PapSession>,
    pub expires_at: Timestamp,
}

impl StoredToken for VerificationToken {
    const KIND: &'static str = "verification";

    fn keep_until(&self) -> Timestamp {
        self.expires_at + DAY
    }
}

impl TokenWithGrant<VerificationToken> {
    /// It counts only beside an access token of the same grant, and in its own session if it has one.
    pub(crate) fn present(
        &self,
        rules: &Rules,
        grant: &Grant,
        session: Option<&PapSession>,
        requirement: &Name,
        now: Timestamp,
    ) -> Result<Proof, ProofFault> {
        let token = &self.token;
        if !self.grant.is_live(now) || self.family.ended.is_some() {
            Err(ProofFault::TokenRevoked)
        } else if self.grant.id != grant.id || token.session.as_ref().is_some_and(|own| Some(own) != session)
        {
            Err(ProofFault::TokenOfAnother)
        } else if token.proof.requirement != *requirement {
            Err(ProofFault::WrongRequirement)
        } else if token.expires_at <= now || !token.proof.meets(rules, requirement, now) {
            Err(ProofFault::TokenExpired)
        } else {
            Ok(token.proof.clone())
        }
    }
}

/// What a call brought to prove the person.
#[derive(Debug)]
pub enum ProofEvidence {
    /// Its nonce has been spent, in the transaction that the call is decided in.
    Credential(Box<AcceptedProof>),
    Token(Box<TokenWithGrant<VerificationToken>>),
    Refused(ProofFault),
}
