//! The keys that a site publishes for its signatures.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::SignatureError;
use crate::jose::{Algorithm, NumericDate, PublicKey};

/// Bounds what looking for one key can cost.
const MAX_KEYS: usize = 32;

/// The registry of RFC 9421 section 6.2, without HMAC. A key's first is its default.
const ALGORITHMS: [(&str, Algorithm); 5] = [
    ("ed25519", Algorithm::EdDSA),
    ("ecdsa-p256-sha256", Algorithm::ES256),
    ("ecdsa-p384-sha384", Algorithm::ES384),
    ("rsa-pss-sha512", Algorithm::PS512),
    ("rsa-v1_5-sha256", Algorithm::RS256),
];

/// The JWK Set in which a site publishes its keys. A key that cannot be used is ignored (RFC 7517 section 5).
#[derive(Debug, Deserialize)]
pub struct SignatureKeyDirectory {
    keys: Vec<Value>,
}

#[derive(Deserialize)]
struct DirectoryKeyLabels {
    alg: Option<String>,
    r#use: Option<String>,
    nbf: Option<NumericDate>,
    exp: Option<NumericDate>,
}

impl SignatureKeyDirectory {
    /// Where a site publishes its directory.
    pub const PATH: &str = "/.well-known/http-message-signatures-directory";
    /// The media type of a directory.
    pub const MEDIA_TYPE: &str = "application/http-message-signatures-directory+json";

    /// The key is found by its thumbprint, whatever its `kid` says.
    pub(super) fn key(
        &self,
        thumbprint: &str,
        asked: Option<&str>,
        now: Timestamp,
    ) -> Result<(PublicKey, Algorithm), SignatureError> {
        let found = self.keys.iter().take(MAX_KEYS).find_map(|jwk| {
            let key = PublicKey::deserialize(jwk).ok()?;
            let labels = DirectoryKeyLabels::deserialize(jwk).ok()?;
            let is_usable = labels.r#use.is_none_or(|purpose| purpose == "sig")
                && labels.nbf.is_none_or(|from| from.0 <= now)
                && labels.exp.is_none_or(|until| now < until.0);
            (is_usable && key.thumbprint().to_string() == thumbprint).then_some((key, labels.alg))
        });
        let (key, own) = found.ok_or(SignatureError::UnknownKey)?;
        // RFC 9421 section 3.2, step 6: wherever the algorithm is named, it must be the same.
        let agrees = |(name, algorithm): &(&str, Algorithm)| {
            key.fits(*algorithm)
                && asked.is_none_or(|asked| asked == *name)
                && own
                    .as_deref()
                    .is_none_or(|own| own == *name || Algorithm::from_name(own) == Some(*algorithm))
        };
        let (_, algorithm) = ALGORITHMS.into_iter().find(agrees).ok_or(SignatureError::Algorithm)?;
        Ok((key, algorithm))
    }
}
