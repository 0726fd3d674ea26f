//! Keys in the bank's own mobile app. One signs as a passkey does, on the word of the bank's back end.

use jiff::Timestamp;
use procura_formats::jose::{Algorithm, PublicKey};
use procura_formats::{Digest, base64url};
use serde::{Deserialize, Serialize};

use crate::CustomerId;

const MAX_KEYS: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppKey {
    pub customer: CustomerId,
    pub key: PublicKey,
    pub added_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppSignature {
    /// The key's JWK thumbprint.
    pub key_id: Digest,
    /// ES256 over the 32 bytes of the revision's hash: `r` and then `s`, as in a JWS, in base64url.
    pub signature: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppKeyError {
    #[error("An app's key must be on the curve P-256.")]
    NotP256,
    #[error("This customer has {MAX_KEYS} app keys already. Remove one first.")]
    TooMany,
}

impl AppKey {
    /// `existing` are the customer's keys, as read under their lock.
    pub fn enrol(
        customer: CustomerId,
        key: PublicKey,
        existing: &[Self],
        now: Timestamp,
    ) -> Result<Self, AppKeyError> {
        if key.p256_point().is_none() {
            return Err(AppKeyError::NotP256);
        }
        if existing.len() >= MAX_KEYS {
            return Err(AppKeyError::TooMany);
        }
        Ok(Self { customer, key, added_at: now })
    }

    pub fn id(&self) -> Digest {
        self.key.thumbprint()
    }

    pub fn signed(&self, signature: &AppSignature, hash: &Digest) -> bool {
        let verifies = |bytes: Vec<u8>| self.key.verify(Algorithm::ES256, hash.as_bytes(), &bytes).is_ok();
        self.id() == signature.key_id && base64url::decode(&signature.signature).is_some_and(verifies)
    }
}
