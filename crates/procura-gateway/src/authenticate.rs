//! Reading from a request's headers what the authenticator needs, and reading a call's body.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, header};
use procura_formats::http_signature::ContentDigest;
use procura_formats::pap;
use procura_formats::x401::ProofResponse;
use procura_rules::proof::ProofFault;
use procura_rules::{Channel, Code, Refusal};
use procura_service::authentication::{
    AuthenticatedCaller, IdentifiedRequest, RequestProofs, SentToken, invalid_signature,
};
use procura_service::limits::InFlightGuard;
use procura_service::secret::BearerSecret;

use crate::http;
use crate::http::body::{MAX_BYTES, read};
use crate::state::Gateway;

/// The name of PAP's extension under which an agent may relay an approval.
pub(crate) const OPERATIONS_EXTENSION: &str = "operations";
/// The version of that extension that the gateway implements.
pub(crate) const OPERATIONS_VERSION: &str = "3";
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// In the extensions of a request that carries a Web Bot Auth signature: the host whose key made it, or why it fails.
#[derive(Clone, Debug)]
pub(crate) struct SignedBy(pub(crate) Result<String, Refusal>);

/// The header is the only place for a token (RFC 6750 section 2.1, RFC 9449 section 7.1).
pub(crate) fn sent_token(headers: &HeaderMap) -> SentToken {
    match http::only(headers, header::AUTHORIZATION.as_str()).and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if is_our_scheme(scheme) => {
            let hash = BearerSecret::presented(token.trim()).hash();
            if scheme.eq_ignore_ascii_case("dpop") { SentToken::Dpop(hash) } else { SentToken::Bearer(hash) }
        }
        _ if headers.get_all(header::AUTHORIZATION).iter().all(is_of_another_scheme) => SentToken::Absent,
        _ => SentToken::Malformed,
    }
}

fn is_our_scheme(scheme: &str) -> bool {
    ["bearer", "dpop"].iter().any(|ours| scheme.eq_ignore_ascii_case(ours))
}

/// RFC 6750 section 3.1: another scheme, such as a proxy's `Basic`, is no token and so no bad one.
fn is_of_another_scheme(authorization: &HeaderValue) -> bool {
    let scheme = authorization.to_str().ok().and_then(|value| value.split_once(' '));
    scheme.is_some_and(|(scheme, _)| !is_our_scheme(scheme))
}

/// What the middleware that limits callers has left in a request's extensions.
pub(crate) fn identified(parts: &Parts) -> Result<&IdentifiedRequest, Refusal> {
    parts.extensions.get().ok_or_else(Refusal::unavailable)
}

/// Has the authenticator check and spend the proofs in a request's headers.
pub(crate) async fn authenticate(
    gateway: &Gateway,
    parts: &Parts,
    channel: Channel,
) -> Result<AuthenticatedCaller, Refusal> {
    let headers = &parts.headers;
    let extensions = http::joined(headers, "poppy-extensions");
    let proofs = RequestProofs {
        method: parts.method.as_str(),
        path: parts.uri.path(),
        dpop: http::single(headers, "dpop"),
        session: http::single(headers, "poppy-session"),
        pap_version: http::only(headers, "poppy-version"),
        relays_approvals: extensions
            .is_some_and(|list| pap::declares(&list, OPERATIONS_EXTENSION, OPERATIONS_VERSION)),
        signed_by: parts.extensions.get().map(|SignedBy(signer)| signer.clone()),
        identity_proof: proof_response(headers),
    };
    gateway.node.authenticator.authenticate(identified(parts)?.clone(), proofs, channel).await
}

/// Two lines, or a list in one, are invalid (x401, "Header Syntax").
fn proof_response(headers: &HeaderMap) -> Option<Result<ProofResponse, ProofFault>> {
    let sent = http::joined(headers, "proof-response")?;
    Some(if sent.contains(',') {
        Err(ProofFault::MultipleResponses)
    } else {
        ProofResponse::decode(&sent).ok_or(ProofFault::Malformed)
    })
}

/// The body of a call.
pub(crate) struct CallBody<'g> {
    pub(crate) bytes: Bytes,
    /// Counts a large body against the limit on uploads. Keep it until the call is answered.
    pub(crate) upload_slot: Option<InFlightGuard<'g>>,
}

/// Reads a call's body. A large one needs a `Content-Length`, and a caller who holds a scope that takes files.
pub(crate) async fn call_body<'g>(
    gateway: &'g Gateway,
    parts: &Parts,
    who: &AuthenticatedCaller,
    body: Body,
) -> Result<CallBody<'g>, Refusal> {
    let access = http::is_large(body.size_hint().lower())
        .then(|| who.caller.check(&gateway.rules(), who.channel, gateway.now()))
        .transpose()?
        .flatten();
    let scopes = access.map(|access| access.scopes()).unwrap_or_default();
    let file_bytes =
        scopes.iter().filter_map(|scope| gateway.catalog().scope(scope)).map(|info| info.upload_bytes).max();
    let (Some(access), Some(file_bytes @ 1..)) = (access, file_bytes) else {
        let advice =
            "The body is larger than 64 KiB. Only an upload may be, with its scope and a Content-Length.";
        let read = http::body(body).await.map_err(|why| {
            if why.code() == Code::TooLarge { Refusal::new(Code::TooLarge, advice) } else { why }
        });
        return Ok(CallBody { bytes: read?, upload_slot: None });
    };

    let upload_slot = gateway.node.rates.allow_upload(&access.grant.customer)?;
    // Base64 with its lines wrapped adds a little under half.
    let bytes = read(body, MAX_BYTES + file_bytes + file_bytes / 2, UPLOAD_TIMEOUT).await?;
    if let Some(digest) = parts.extensions.get::<ContentDigest>() {
        digest.check(&bytes).map_err(invalid_signature)?;
    }
    Ok(CallBody { bytes, upload_slot: Some(upload_slot) })
}
