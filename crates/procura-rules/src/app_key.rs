//! Keys in the bank's own mobile app. One signs as a passkey does, on the word of the bank's back end.

use jiff::Timestamp;
use procura_formats::jose::{Algorithm, PublicKey};
use procura_formats::{Digest, base64url};
use serde::{Deserialize, Serialize};

use crate::CustomerId;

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
    /// ES256 over the 32 bytes of the revision's hash, in base64url.
    pub signature: String,
}

impl AppKey {
    pub(crate) fn signed(&self, signature: &AppSignature, hash: &Digest) -> bool {
        let verifies = |bytes: Vec<u8>| self.key.verify(Algorithm::ES256, hash.as_bytes(), &bytes).is_ok();
        self.key.thumbprint() == signature.key_id
            && base64url::decode(&signature.signature).is_some_and(verifies)
    }
}
