//! x401 in HTTP: the headers that ask for an identity proof, and the endpoint at which a wallet leaves a large result.

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use procura_formats::x401;
use procura_rules::proof::{ProofRequester, ProofSubject};
use procura_rules::{Caller, Refusal};
use procura_service::proofs::ProofFailure;
use procura_service::urls::PROOF_RESULTS_PATH;

use crate::http;
use crate::refusals::{PROOF_RESULT, refused, result_header};
use crate::state::Gateway;

const PROOF_REQUEST: &str = "proof-request";

pub(crate) fn routes() -> Router<Gateway> {
    Router::new().route(PROOF_RESULTS_PATH, post(store_result))
}

async fn store_result(State(gateway): State<Gateway>, body: Body) -> Response {
    let sent = match http::body(body).await.and_then(|sent| http::parse_json(&sent)) {
        Ok(sent) => sent,
        Err(refusal) => return refused(&gateway, &refusal),
    };
    match gateway.node.proofs.store_result(&sent).await {
        Ok(reference) => (StatusCode::CREATED, Json(reference)).into_response(),
        Err(ProofFailure::Outage(refusal)) => refused(&gateway, &refusal),
        Err(ProofFailure::Refused(fault)) => {
            let result = result_header(fault).map(|value| [(PROOF_RESULT, value)]);
            (result, refused(&gateway, &Refusal::invalid_request(fault.to_string()))).into_response()
        }
    }
}

/// The headers for a refusal that wants an identity proof: a fresh request for one, and why the last was refused. Any
/// other refusal has none.
pub(crate) async fn proof_headers(
    gateway: &Gateway,
    caller: &Caller,
    refusal: &Refusal,
) -> Result<HeaderMap, Refusal> {
    let mut headers = HeaderMap::new();
    let Some(wanted) = refusal.wanted_proof() else { return Ok(headers) };
    let (subject, asked_by) = match (wanted.application.clone(), caller.access()) {
        (Some(application), _) => (ProofSubject::Applicant { application }, ProofRequester::ApplicantsAgent),
        (None, Some(access)) => (
            ProofSubject::Customer {
                grant: access.grant.id.clone(),
                customer: access.grant.customer.clone(),
            },
            ProofRequester::Agent { family: access.family.id.clone(), session: caller.session.clone() },
        ),
        (None, None) => return Ok(headers),
    };
    let request = gateway.node.proofs.ask(subject, &wanted.requirement, asked_by).await?;
    let payload = x401::encode(&gateway.node.proofs.payload(&request.openid4vp, &wanted.requirement));
    headers.insert(PROOF_REQUEST, payload.try_into().map_err(|_| Refusal::unavailable())?);
    if let Some(result) = wanted.fault.and_then(result_header) {
        headers.insert(PROOF_RESULT, result);
    }
    Ok(headers)
}
