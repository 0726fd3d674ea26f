//! `Content-Digest` (RFC 9530), which is how a signature covers a body.

use aws_lc_rs::digest::{Algorithm, SHA256, SHA512, digest};

use super::SignatureError;
use super::message::{MessageSignature, SignedRequest, bytes_of};

static ALGORITHMS: [(&str, &Algorithm); 2] = [("sha-256", &SHA256), ("sha-512", &SHA512)];

/// The hashes of a body that a signature covers; never none.
#[derive(Clone, Debug)]
pub struct ContentDigest(Vec<(&'static Algorithm, Vec<u8>)>);

impl ContentDigest {
    pub(super) fn covered_by(
        signature: &MessageSignature,
        request: &SignedRequest<'_>,
    ) -> Result<Option<Self>, SignatureError> {
        let keys: Vec<Option<&str>> = signature.covered("content-digest").collect();
        if keys.is_empty() {
            return Ok(None);
        }
        let members = request.dictionary("content-digest").ok_or(SignatureError::Field("Content-Digest"))?;
        // Anybody could have added a member that is not covered.
        let covered =
            ALGORITHMS.iter().filter(|(name, _)| keys.iter().any(|key| key.is_none_or(|key| key == *name)));
        let hashes: Vec<_> = covered
            .filter_map(|(name, algorithm)| Some((*algorithm, bytes_of(members.get(*name)?)?.to_vec())))
            .collect();
        if hashes.is_empty() { Err(SignatureError::NoDigest) } else { Ok(Some(Self(hashes))) }
    }

    /// Fails unless the body has every hash that the signature covers.
    pub fn check(&self, body: &[u8]) -> Result<(), SignatureError> {
        let matches =
            self.0.iter().all(|(algorithm, hash)| digest(algorithm, body).as_ref() == hash.as_slice());
        if matches { Ok(()) } else { Err(SignatureError::Body) }
    }
}
