//! The customer's signing keys, and what it takes to add one.

mod authentication;
mod customer_id;
mod login_history;

use jiff::{SignedDuration, Timestamp};
use procura_formats::Digest;
use procura_formats::webauthn::{Assertion, PasskeyCredential, VerifiedAssertion};
use serde::{Deserialize, Serialize};

pub use self::authentication::{LoginRefusal, LoginTimes};
pub use self::customer_id::is_contact_address;
pub use self::login_history::{LoginHistory, LoginSubject};
use crate::CustomerId;
use crate::app_key::AppKey;

/// What the bank's login said about a customer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CustomerLogin {
    pub customer: CustomerId,
    pub acr: Option<String>,
    pub auth_time: Option<Timestamp>,
}

/// The login that a first key needs.
#[derive(Clone, Debug)]
pub struct PasskeyPolicy {
    pub acr: Vec<String>,
    pub max_age: SignedDuration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Passkey {
    pub customer: CustomerId,
    pub credential: PasskeyCredential,
    pub added_at: Timestamp,
    pub vouched_by: PasskeyProvenance,
}

/// Why the bank believes that a key is the customer's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PasskeyProvenance {
    Login(CustomerLogin),
    /// An existing key signed [`endorsement_challenge`] for this one.
    Key {
        nonce: String,
        assertion: Assertion,
        /// Where the page was.
        origin: String,
    },
}

/// A key that may be stored.
#[derive(Clone, Debug)]
pub struct Enrolment(Passkey);

impl Enrolment {
    pub fn passkey(&self) -> &Passkey {
        &self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EnrolError {
    #[error("To add your first passkey, sign in again with your second factor.")]
    WeakLogin,
    #[error("To add your first passkey, sign in again. Your last sign-in was too long ago.")]
    StaleLogin,
    #[error("To add another passkey, confirm it with one that you already have.")]
    NeedsExistingKey,
    #[error("You sign in our app, so open it to approve. To use a passkey instead, contact us.")]
    SignsInApp,
    #[error("You have already added this passkey.")]
    Duplicate,
    #[error("You have as many passkeys as we can keep. Remove them with “I lost my phone” to start afresh.")]
    TooMany,
    #[error("Nothing here needs your signature, so you need no passkey.")]
    NotNeeded,
}

const MAX_KEYS: usize = 10;

impl PasskeyPolicy {
    /// An agent may know the customer's password, so a password alone never enrols a key.
    pub fn check_login(&self, login: &CustomerLogin, now: Timestamp) -> Result<(), EnrolError> {
        if !login.acr.as_ref().is_some_and(|acr| self.acr.contains(acr)) {
            return Err(EnrolError::WeakLogin);
        }
        match login.auth_time {
            Some(auth_time) if now.duration_since(auth_time).abs() <= self.max_age => Ok(()),
            _ => Err(EnrolError::StaleLogin),
        }
    }

    /// `endorsement` is an existing key's signature, with the nonce that its challenge was made from.
    pub fn enrol(
        &self,
        login: &CustomerLogin,
        existing: &[Passkey],
        app_keys: &[AppKey],
        credential: PasskeyCredential,
        endorsement: Option<(&VerifiedAssertion, &str)>,
        now: Timestamp,
    ) -> Result<Enrolment, EnrolError> {
        let holds = |id: &str| existing.iter().any(|key| key.credential.id == id);
        let vouched_by = match endorsement {
            _ if holds(&credential.id) => return Err(EnrolError::Duplicate),
            _ if existing.len() >= MAX_KEYS => return Err(EnrolError::TooMany),
            // A login may vouch only for a first key of either kind.
            None if existing.is_empty() && !app_keys.is_empty() => return Err(EnrolError::SignsInApp),
            None if existing.is_empty() => {
                self.check_login(login, now).map(|()| PasskeyProvenance::Login(login.clone()))?
            }
            Some((signed, nonce))
                if holds(signed.credential_id())
                    && *signed.challenge() == endorsement_challenge(&login.customer, &credential, nonce) =>
            {
                PasskeyProvenance::Key {
                    nonce: nonce.to_owned(),
                    assertion: signed.assertion().clone(),
                    origin: signed.origin().to_owned(),
                }
            }
            _ => return Err(EnrolError::NeedsExistingKey),
        };
        Ok(Enrolment(Passkey { customer: login.customer.clone(), credential, added_at: now, vouched_by }))
    }
}

/// What an existing key signs to vouch for `new`. It can never be the hash of a revision.
pub fn endorsement_challenge(customer: &CustomerId, new: &PasskeyCredential, nonce: &str) -> Digest {
    let customer = customer.as_str().as_bytes();
    let key = new.key.thumbprint();
    Digest::of_parts(&[b"procura passkey 1", customer, new.id.as_bytes(), key.as_bytes(), nonce.as_bytes()])
}
