//! Reading from a request's headers what the authenticator needs, and reading a call's body.

use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, header};
use procura_formats::pap;
use procura_formats::x401::ProofResponse;
use procura_rules::proof::ProofFault;
use procura_rules::{Channel, Refusal};
use procura_service::authentication::{AuthenticatedCaller, IdentifiedRequest, RequestProofs, SentToken};
use procura_service::secret::BearerSecret;

use crate::http;
use crate::state::Gateway;

/// The name of PAP's extension under which an agent may relay an approval.
pub(crate) const OPERATIONS_EXTENSION: &str = "operations";
/// The version of that extension that the gateway implements.
pub(crate) const OPERATIONS_VERSION: &str = "3";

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
