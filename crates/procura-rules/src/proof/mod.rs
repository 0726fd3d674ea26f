//! Identity proofs: a customer shows a verifiable credential from their wallet before an operation goes
//! ahead.
//!
//! A [`ProofChallenge`] ties a nonce to one grant and one requirement. [`ProofChallenge::examine`] verifies
//! what the wallet answered. [`ExaminedCredential::check_status`] reads the credential's status list, and
//! [`StatusCheckedCredential::conclude`] checks the issuer's CRLs and that the credential describes the grant's
//! own customer. The resulting [`Proof`] lets an operation go on to the customer's signature,
//! but never replaces that signature.

mod examine;
mod revocation;

use jiff::{SignedDuration, Timestamp};
use procura_formats::Digest;
use procura_formats::credential::Format;
use procura_formats::seal::SealKey;
use serde::{Deserialize, Serialize};

pub use self::examine::{
    AcceptedProof, ApplicantProof, ExaminedCredential, PresentationContext, StatusCheckedCredential,
};
pub use self::revocation::RevocationCheck;
use crate::catalog::{Action, Assurance};
pub use crate::catalog::{CredentialIssuer, CrlSource};
use crate::grant::Grant;
use crate::limits::{DAY, SpendingTotals};
pub use crate::person::{NameMatch, PersonDetails};
pub use crate::refusal::ProofFault;
use crate::session::PapSession;
use crate::terms::Terms;
use crate::token::{StoredToken, TokenWithGrant};
use crate::{CustomerId, FamilyId, GrantId, Name, OperationId, Rules};

/// How long a challenge can be answered. This leaves time for an agent to pass it to a wallet, and for the
/// customer to find their phone.
pub const CHALLENGE_LIFE: SignedDuration = SignedDuration::from_mins(15);

/// The gateway's request for an identity proof. It is stored under the nonce that the wallet must sign.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProofChallenge {
    /// Whose proof it is to be.
    #[serde(flatten)]
    pub subject: ProofSubject,
    /// The name of the catalog's requirement that the credential must meet.
    pub requirement: Name,
    /// Where the request for the proof was made.
    pub asked_by: ProofRequester,
    /// The key that decrypts the wallet's response, itself encrypted with the gateway's seal key.
    pub key: String,
    /// When the challenge can no longer be answered.
    pub expires_at: Timestamp,
    /// Whether the challenge has been answered. It works only once.
    pub used: bool,
}

/// What a proof is asked for. It counts for nothing else.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ProofSubject {
    /// A customer's operations under one grant.
    Customer {
        /// The grant that the proof will count for.
        grant: GrantId,
        /// The customer whom the credential must describe.
        customer: CustomerId,
    },
    /// One application, by somebody whom the bank does not know yet.
    Applicant {
        /// The application that the proof will count for.
        application: OperationId,
    },
}

/// Where a challenge was issued, and so where its answer is expected.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ProofRequester {
    /// In the answer to an agent's call, for the agent to pass to the customer's wallet.
    Agent {
        /// The sign-in that the call was made with.
        family: FamilyId,
        /// The PAP session that the call was made in, if any.
        session: Option<PapSession>,
    },
    /// In the answer to the call of an applicant's agent, which has no sign-in.
    ApplicantsAgent,
    /// On the bank's own page for this operation or application.
    Page(OperationId),
}

impl ProofChallenge {
    /// Checks that this challenge was issued for `grant` and `requirement`, and is neither used nor expired.
    pub fn check(&self, grant: &Grant, requirement: &Name, now: Timestamp) -> Result<(), ProofFault> {
        match self {
            _ if self.grant() != Some(&grant.id) || !grant.is_live(now) => Err(ProofFault::WrongGrant),
            _ if self.requirement != *requirement => Err(ProofFault::WrongRequirement),
            _ => self.check_open(now),
        }
    }

    /// The grant that it was issued for, unless it is an applicant's.
    pub fn grant(&self) -> Option<&GrantId> {
        if let ProofSubject::Customer { grant, .. } = &self.subject { Some(grant) } else { None }
    }

    /// Checks that this challenge is neither used nor expired.
    pub fn check_open(&self, now: Timestamp) -> Result<(), ProofFault> {
        match self {
            Self { used: true, .. } => Err(ProofFault::Replayed),
            Self { expires_at, .. } if *expires_at <= now => Err(ProofFault::RequestExpired),
            _ => Ok(()),
        }
    }
}

/// The fact that the customer showed a credential which met one of the catalog's requirements.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proof {
    /// The hash of the presentation.
    pub id: Digest,
    /// The name of the requirement that was met.
    pub requirement: Name,
    /// When the gateway verified the credential.
    pub verified_at: Timestamp,
    /// The credential's assurance level.
    pub assurance: Assurance,
    /// How the credential's name matched the bank's profile.
    #[serde(default, skip_serializing_if = "NameMatch::is_same")]
    pub name_match: NameMatch,
    /// An [`Identification`], encrypted with the gateway's seal key.
    identification: String,
}

/// The details that the US Customer Identification Program rule requires a bank to keep (31 CFR
/// 1020.220(a)(3)).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identification {
    /// The name and date of birth in the credential.
    pub person: PersonDetails,
    /// The credential's format.
    pub format: Format,
    /// The credential's type, such as that of a mobile driving licence.
    pub document_type: String,
    /// The document's number, if the credential disclosed one.
    pub document_number: Option<String>,
    /// The configuration's name for the credential's issuer.
    pub issuer: Name,
    /// The subject of the certificate that signed the credential.
    pub signer: String,
    /// When the credential was issued, if it says.
    pub issued_at: Option<Timestamp>,
    /// When the credential expires, if it says.
    pub expires_at: Option<Timestamp>,
    /// Whether it is a government's document, and so documentary verification under the rule.
    pub documentary: bool,
    /// How the identity was verified, in words.
    pub method: String,
    /// What the verification found, in words.
    pub result: String,
    /// When the gateway verified the credential.
    pub verified_at: Timestamp,
}

impl Proof {
    /// Whether this proof is for `requirement`, and is still recent and close enough for it.
    pub(crate) fn meets(&self, rules: &Rules, requirement: &Name, now: Timestamp) -> bool {
        let still_counts = rules.catalog.requirement(requirement).is_some_and(|asked| {
            now < self.verified_at + asked.fresh_for() && asked.accepts(self.name_match)
        });
        self.requirement == *requirement && still_counts
    }

    /// Whether this proof's requirement asks for the identification record to be kept.
    pub(crate) fn identifies(&self, rules: &Rules) -> bool {
        rules.catalog.requirement(&self.requirement).is_some_and(|asked| asked.identification)
    }

    /// Decrypts `sealed`, the wallet's presentation from this proof's record. Returns `None` if it is not
    /// this proof's, or if `seal` is the wrong key.
    pub fn presentation(&self, sealed: &str, seal: &SealKey) -> Option<String> {
        seal.open(&["presentation", &self.id.to_string()], sealed)
    }

    /// Decrypts the details of who was identified and how. Returns `None` if `seal` is the wrong key.
    pub fn identification(&self, seal: &SealKey) -> Option<Identification> {
        seal.open(&["identification", &self.id.to_string()], &self.identification)
    }
}

/// The identity proof that an operation needs, if any, and the one that it has.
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

    /// The requirement that the customer still has to meet at `now`, if there is one.
    pub(crate) fn due(&self, rules: &Rules, now: Timestamp) -> Option<&Name> {
        self.required
            .as_ref()
            .filter(|name| !self.proof.as_ref().is_some_and(|proof| proof.meets(rules, name, now)))
    }
}

/// A short-lived token that an agent sends in place of an identity proof that was already accepted (x401's
/// Verification Token). It belongs to a token family, so it ends with its sign-in or its grant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VerificationToken {
    /// The proof that the token stands for.
    pub proof: Proof,
    /// The only PAP session in which the token works, if it was issued in one.
    pub session: Option<PapSession>,
    /// When the token expires.
    pub expires_at: Timestamp,
}

impl StoredToken for VerificationToken {
    const KIND: &'static str = "verification";

    fn keep_until(&self) -> Timestamp {
        self.expires_at + DAY
    }
}

impl TokenWithGrant<VerificationToken> {
    /// Returns the proof that this token stands for. The token counts only beside an access token of the same
    /// `grant`, and only in its own session if it has one.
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

/// What an agent's call brought as an identity proof.
#[derive(Debug)]
pub enum ProofEvidence {
    /// A credential that was accepted. Its nonce is marked as used in the same transaction that decides the
    /// call.
    Credential(Box<AcceptedProof>),
    /// A verification token from an earlier proof, which has yet to be checked against this call.
    Token(Box<TokenWithGrant<VerificationToken>>),
    /// Something that was refused, for this reason.
    Refused(ProofFault),
}
