//! Web Bot Auth: requests that an agent's operator has signed (RFC 9421).
//!
//! This layer refuses nothing itself. It leaves its verdict for `decide`, so that a refusal has a record.

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use jiff::SignedDuration;
use procura_formats::http_signature::{self, Claim, SignatureError, TAG, Verified};
use procura_formats::request_proof::Once;
use procura_rules::{Code, Presented, Refusal};
use procura_store::StoreError;

use crate::call::closed;
use crate::fetch::{FetchError, MAX_AGE};
use crate::limits::Entered;
use crate::{Gateway, http};

/// How often a key that is not in a directory has that fetched again.
const REFETCH_AFTER: SignedDuration = SignedDuration::from_secs(30);

/// In the extensions of a request that carries a signature: the host whose key made it, or why it fails.
#[derive(Clone, Debug)]
pub(crate) struct Signed(pub(crate) Result<String, Refusal>);

pub(crate) fn invalid(problem: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidSignature, format!("The Web Bot Auth signature {problem}."))
}

/// Whether the request says that it has such a signature, sound or not.
pub(crate) fn is_claimed(headers: &HeaderMap) -> bool {
    let mut lines = headers.get_all("signature-input").iter();
    lines.any(|line| String::from_utf8_lossy(line.as_bytes()).contains(TAG))
}

pub(crate) async fn verify(gateway: &Gateway, request: Request, next: Next) -> Response {
    if !is_claimed(request.headers()) {
        return next.run(request).await;
    }
    let (mut parts, mut body) = request.into_parts();
    // Boxed, so that a request with no signature does not pay for its size.
    if let Some(signed) = Box::pin(gateway.signer(&mut parts, &mut body)).await.transpose() {
        parts.extensions.insert(Signed(signed));
    }
    next.run(Request::from_parts(parts, body)).await
}

impl Gateway {
    async fn signer(&self, parts: &mut Parts, body: &mut Body) -> Result<Option<String>, Refusal> {
        let Some(claim) = self.claim_in(parts).map_err(invalid)? else { return Ok(None) };
        // What follows costs a fetch and a write, and anybody can host a key.
        match Entered::of(parts)? {
            Entered { excess: Some(refusal), .. } => return Err(refusal.clone()),
            Entered { token: Presented::Known(_), .. } => {}
            Entered { address, .. } => self.allow_signed_out(*address)?,
        }
        let Verified { host, once, body: digest } = self.verify_claim(&claim).await?;
        match digest {
            // Only a caller who may upload gets to send that much, so `call_body` checks it.
            Some(digest) if http::is_large(body.size_hint().lower()) => drop(parts.extensions.insert(digest)),
            Some(digest) => {
                let bytes = http::body(std::mem::take(body)).await?;
                *body = Body::from(bytes.clone());
                digest.check(&bytes).map_err(invalid)?;
            }
            None => {}
        }
        if let Some(once) = once
            && !self.spend_signature(once).await.map_err(closed)?
        {
            return Err(invalid("has a nonce that was used before; sign each request anew"));
        }
        Ok(Some(host))
    }

    /// A proxy may be in front, so the authority is `public_url`'s and never the `Host` header's.
    fn claim_in(&self, parts: &Parts) -> Result<Option<Claim>, SignatureError> {
        let headers: Vec<_> =
            parts.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect();
        let request = http_signature::Request {
            method: parts.method.as_str(),
            scheme: if self.urls.is_https() { "https" } else { "http" },
            authority: self.urls.authority(),
            path: parts.uri.path(),
            query: parts.uri.query(),
            headers: &headers,
        };
        Claim::of(&request, self.clock.now())
    }

    async fn verify_claim(&self, claim: &Claim) -> Result<Verified, Refusal> {
        let now = self.clock.now();
        let directory = |max_age| self.fetcher.key_directory(claim.directory(), max_age, now);
        let mut verified = claim.verify(&directory(MAX_AGE).await.map_err(unfetched)?, now);
        if matches!(verified, Err(SignatureError::UnknownKey)) {
            // The operator may have added the key since.
            verified = claim.verify(&directory(REFETCH_AFTER).await.map_err(unfetched)?, now);
        }
        verified.map_err(invalid)
    }

    async fn spend_signature(&self, once: Once) -> Result<bool, StoreError> {
        let mut tx = self.store.begin_on(None, Some(once.id)).await?;
        let is_new = tx.spend(&once.id, once.until).await?;
        tx.commit().await.map(|()| is_new)
    }
}

fn unfetched(error: FetchError) -> Refusal {
    if error == FetchError::Unreachable {
        let text = "The Signature-Agent's key directory could not be reached, and nothing was done. Try again shortly.";
        return Refusal::new(Code::Unavailable, text);
    }
    invalid(format_args!("names a key directory that {error}"))
}
