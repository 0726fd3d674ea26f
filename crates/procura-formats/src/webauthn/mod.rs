//! The relying party's checks of a passkey: WebAuthn Level 3, sections 7.1 and 7.2.
//!
//! The caller chooses the challenge, so an assertion can be a signature over an operation's hash. The
//! caller also keeps the credentials: it must refuse an id that is already registered (7.1, step 26),
//! and look one up only among the signed-in customer's own (7.2, step 6).

mod authenticator_data;
mod client_data;
mod cose_key;
#[cfg(test)]
mod tests;

use ciborium::Value;
use serde::{Deserialize, Serialize};

use self::authenticator_data::AuthenticatorData;
use crate::jose::{Algorithm, PublicKey};
use crate::{Digest, base64url};

/// Room for an attestation statement with its certificates, though none is asked for.
const MAX_ATTESTATION_CHARS: usize = 32 * 1024;
const MAX_FIELD_CHARS: usize = 4 * 1024;
const MAX_CBOR_DEPTH: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RelyingParty {
    /// The domain that passkeys are bound to.
    pub id: String,
    /// The pages' origin as a browser writes it, with no trailing slash.
    pub origin: String,
}

/// The answer to `navigator.credentials.create`, in base64url.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub client_data_json: String,
    pub attestation_object: String,
}

/// The answer to `navigator.credentials.get`, in base64url.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assertion {
    pub credential_id: String,
    pub client_data_json: String,
    pub authenticator_data: String,
    pub signature: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PasskeyCredential {
    /// In base64url.
    pub id: String,
    pub algorithm: Algorithm,
    pub key: PublicKey,
    /// Whether the passkey was synced off its device when it was registered.
    pub backed_up: bool,
}

/// An assertion that passed [`RelyingParty::verify_assertion`], which alone makes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerifiedAssertion {
    challenge: Digest,
    assertion: Assertion,
    origin: String,
    sign_count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WebAuthnError {
    #[error("the passkey's {0} is too large")]
    TooLarge(&'static str),
    #[error("the passkey's {0} is malformed")]
    Malformed(&'static str),
    #[error("the passkey answered another kind of request")]
    WrongType,
    #[error("the passkey answered another challenge; load the page again")]
    WrongChallenge,
    #[error("the passkey was used on a page at another origin")]
    WrongOrigin,
    #[error("the passkey was used inside another site's frame")]
    CrossOrigin,
    #[error("the passkey belongs to another site")]
    WrongRelyingParty,
    #[error("the passkey did not confirm that someone was present")]
    UserNotPresent,
    #[error("the passkey did not check a fingerprint, face or PIN")]
    UserNotVerified,
    #[error("the passkey's key must be ES256, EdDSA, or RS256 of 2048 to 8192 bits")]
    UnsupportedKey,
    #[error("the answer comes from another passkey")]
    WrongCredential,
    #[error("the signature does not match the passkey")]
    BadSignature,
}

impl RelyingParty {
    /// The one whose pages are at `origin`, and whose passkeys are bound to that host.
    pub fn at(origin: &str) -> Option<Self> {
        Some(Self { id: url::Url::parse(origin).ok()?.host_str()?.to_owned(), origin: origin.to_owned() })
    }

    /// Section 7.1. The attestation statement is not evaluated (steps 21 to 24): any make is welcome.
    pub fn verify_registration(
        &self,
        registration: &Registration,
        challenge: &Digest,
    ) -> Result<PasskeyCredential, WebAuthnError> {
        let client_data = field(&registration.client_data_json, "client data", MAX_FIELD_CHARS)?;
        client_data::check(&client_data, "webauthn.create", challenge, &self.origin)?;

        let attestation = field(&registration.attestation_object, "attestation", MAX_ATTESTATION_CHARS)?;
        let bytes = auth_data_of(&attestation).ok_or(WebAuthnError::Malformed("attestation"))?;
        let data = AuthenticatorData::check(&bytes, &self.id)?;
        let attested = data.credential.ok_or(authenticator_data::MALFORMED)?;
        let (algorithm, key) = cose_key::read(attested.key).ok_or(WebAuthnError::UnsupportedKey)?;
        Ok(PasskeyCredential {
            id: base64url::encode(attested.id),
            algorithm,
            key,
            backed_up: data.backed_up,
        })
    }

    /// Section 7.2. The counter (step 22) is reported and not enforced: synced passkeys keep none.
    pub fn verify_assertion(
        &self,
        assertion: &Assertion,
        credential: &PasskeyCredential,
        challenge: &Digest,
    ) -> Result<VerifiedAssertion, WebAuthnError> {
        // Step 6.
        if assertion.credential_id != credential.id {
            return Err(WebAuthnError::WrongCredential);
        }
        let client_data = field(&assertion.client_data_json, "client data", MAX_FIELD_CHARS)?;
        client_data::check(&client_data, "webauthn.get", challenge, &self.origin)?;

        let bytes = field(&assertion.authenticator_data, "authenticator data", MAX_FIELD_CHARS)?;
        let sign_count = AuthenticatorData::check(&bytes, &self.id)?.sign_count;

        // Steps 20 and 21.
        let signature = field(&assertion.signature, "signature", MAX_FIELD_CHARS)?;
        let message = [bytes.as_slice(), Digest::of(client_data).as_bytes()].concat();
        if !credential.key.verify_der(credential.algorithm, &message, &signature) {
            return Err(WebAuthnError::BadSignature);
        }
        Ok(VerifiedAssertion {
            challenge: *challenge,
            assertion: assertion.clone(),
            origin: self.origin.clone(),
            sign_count,
        })
    }
}

impl VerifiedAssertion {
    pub fn challenge(&self) -> &Digest {
        &self.challenge
    }

    pub fn assertion(&self) -> &Assertion {
        &self.assertion
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    pub fn credential_id(&self) -> &str {
        &self.assertion.credential_id
    }

    pub fn sign_count(&self) -> u32 {
        self.sign_count
    }
}

fn field(text: &str, name: &'static str, max_chars: usize) -> Result<Vec<u8>, WebAuthnError> {
    if text.len() > max_chars {
        return Err(WebAuthnError::TooLarge(name));
    }
    base64url::decode(text).ok_or(WebAuthnError::Malformed(name))
}

/// Section 7.1, step 13: the one `authData` of an attestation object.
fn auth_data_of(mut attestation: &[u8]) -> Option<Vec<u8>> {
    let members = take_cbor(&mut attestation)?.into_map().ok()?;
    let mut found = members.into_iter().filter(|(name, _)| name.as_text() == Some("authData"));
    match (found.next(), found.next()) {
        (Some((_, Value::Bytes(bytes))), None) if attestation.is_empty() => Some(bytes),
        _ => None,
    }
}

/// Reads one CBOR value off the front of `bytes`.
fn take_cbor(bytes: &mut &[u8]) -> Option<Value> {
    ciborium::de::from_reader_with_recursion_limit(bytes, MAX_CBOR_DEPTH).ok()
}
