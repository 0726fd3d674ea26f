//! Verifying that an agent's operator signed a request (Web Bot Auth, RFC 9421).

use jiff::SignedDuration;
use procura_formats::http_signature::{SignatureError, UnverifiedSignature, VerifiedSignature};
use procura_formats::request_proof::ReplayMarker;
use procura_rules::{Code, Refusal};
use procura_store::{OneTimeValue, StoreError};

use super::{CallerAuthenticator, IdentifiedRequest};
use crate::error::fail_closed;
use crate::fetch::{FetchError, MAX_AGE};

/// How often a key that is not in a directory has that fetched again.
const REFETCH_AFTER: SignedDuration = SignedDuration::from_secs(30);

/// The refusal of a request for what is wrong with its signature.
pub fn invalid_signature(problem: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidSignature, format!("The Web Bot Auth signature {problem}."))
}

impl CallerAuthenticator {
    /// Verifies a signature with the keys in its operator's directory. It counts only once its nonce is spent.
    pub async fn verify_signature(
        &self,
        identified: &IdentifiedRequest,
        claim: &UnverifiedSignature,
    ) -> Result<VerifiedSignature, Refusal> {
        // Verifying costs a fetch and a write, and anybody can host a key, so the rate limits are checked first.
        if let Some(refusal) = &identified.over_limit {
            return Err(refusal.clone());
        }
        if !identified.has_known_token() {
            self.rates.allow_signed_out(identified.address)?;
        }
        let now = self.clock.now();
        let directory = |max_age| self.fetcher.key_directory(claim.directory(), max_age, now);
        let mut verified = claim.verify(&directory(MAX_AGE).await.map_err(fetch_failed)?, now);
        if matches!(verified, Err(SignatureError::UnknownKey)) {
            // The operator may have added the key since.
            verified = claim.verify(&directory(REFETCH_AFTER).await.map_err(fetch_failed)?, now);
        }
        verified.map_err(invalid_signature)
    }

    /// Spends a signature's nonce, so that the signature works once on any node.
    pub async fn spend_signature(&self, once: ReplayMarker) -> Result<(), Refusal> {
        self.store.spend(OneTimeValue::RequestSignature, once).await.map_err(|error| match error {
            StoreError::Replayed(_) => {
                invalid_signature("has a nonce that was used before; sign each request anew")
            }
            error => fail_closed(error),
        })
    }
}

fn fetch_failed(error: FetchError) -> Refusal {
    if error == FetchError::Unreachable {
        let text = "The Signature-Agent's key directory could not be reached, and nothing was done. Try again shortly.";
        return Refusal::new(Code::Unavailable, text);
    }
    invalid_signature(format_args!("names a key directory that {error}"))
}
