//! What an applicant signs, as the bank offers it and as a stranger reads it.

use procura_formats::Digest;
use procura_formats::jose::{Jws, KeySet};
use procura_formats::seal::SealKey;
use procura_formats::webauthn::{Assertion, PasskeyCredential, RelyingParty};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::TermLine;
use crate::person::PersonDetails;
use crate::{ClientId, Name, OperationId};

/// The claims of the JWS in which the bank offers an application for signing. What the applicant typed is in it only by
/// a salted hash, so that it can be recorded in the clear. The fields' names are part of the evidence format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplicationClaims {
    /// The gateway's public origin.
    pub iss: String,
    /// When the terms were offered, in seconds since 1970.
    pub iat: i64,
    /// When the offer runs out, in seconds since 1970.
    pub exp: i64,
    /// The application.
    pub operation_id: OperationId,
    /// The name of the action in the bank's catalog.
    pub action: Name,
    /// The agent that asked, if it proved who it is.
    pub agent: Option<ClientId>,
    /// What is applied for, as one sentence.
    pub summary: String,
    /// The agent's arguments and the bank's quote, as the page shows them.
    pub shown: Vec<TermLine>,
    /// The paragraphs that the applicant agrees to.
    pub terms: Vec<String>,
    /// The id of the identity proof that it rests on.
    pub proof: Digest,
    /// The hash of the [`ApplicantDetails`].
    pub details: Digest,
    /// A salted hash of the request that the bank's API gets.
    pub request: Digest,
}

/// Who the applicant is, and what they typed. It is stored only under seal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApplicantDetails {
    /// Random text, since a tax number could be guessed from its hash.
    pub salt: String,
    /// The name and date of birth in their credential.
    pub person: PersonDetails,
    /// What they typed, as the page shows it.
    pub typed: Vec<TermLine>,
}

/// An application as its applicant signed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedApplication {
    /// The bank's offer, as a JWS over [`ApplicationClaims`]. Its SHA-256 hash was the passkey's challenge.
    pub jws: String,
    /// The passkey that the applicant made for this, in the browser that had shown their credential.
    pub passkey: PasskeyCredential,
    /// Its signature.
    pub assertion: Assertion,
    /// The [`ApplicantDetails`], encrypted with the gateway's seal key.
    pub(crate) details: String,
}

impl ApplicationClaims {
    /// The `typ` of the JWS.
    pub const TYPE: &str = "procura-application+jwt";
    /// No offer is this long, since a call's body and the catalog's terms are bounded.
    const MAX_BYTES: usize = 512 << 10;
}

impl ApplicantDetails {
    /// The hash by which the terms name these details.
    pub fn hash(&self) -> Digest {
        let PersonDetails { given_name, family_name, birth_date } = &self.person;
        let typed: Vec<_> = self.typed.iter().map(|line| [&line.label, &line.text]).collect();
        Digest::of(json!([self.salt, given_name, family_name, birth_date, typed]).to_string())
    }

    pub(crate) fn seal(&self, id: &OperationId, seal: &SealKey) -> String {
        seal.seal(&["applicant", id.as_str()], self)
    }
}

impl SignedApplication {
    /// Decrypts who applied and what they typed. Returns `None` if `seal` is the wrong key.
    pub fn details(&self, id: &OperationId, seal: &SealKey) -> Option<ApplicantDetails> {
        seal.open(&["applicant", id.as_str()], &self.details)
    }

    /// The terms, if one of `keys` offered them and the passkey signed them. The error says which did not.
    pub fn verify(&self, keys: &KeySet) -> Result<ApplicationClaims, String> {
        let claims = Jws::parse_within(&self.jws, ApplicationClaims::MAX_BYTES)
            .and_then(|jws| jws.verify_typed::<ApplicationClaims>(ApplicationClaims::TYPE, keys))
            .map_err(|error| format!("the bank did not sign these terms: {error}"))?;
        let party = RelyingParty::at(&claims.iss).ok_or("the terms name no origin")?;
        match party.verify_assertion(&self.assertion, &self.passkey, &Digest::of(&self.jws)) {
            Ok(_) => Ok(claims),
            Err(error) => Err(format!("the applicant's passkey did not sign these terms: {error}")),
        }
    }
}
