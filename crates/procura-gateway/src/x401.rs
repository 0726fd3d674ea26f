//! x401 0.2.0, as a Verifier: asking for an identity proof, and taking one. The rules say what counts.

mod challenge;
mod exchange;
mod references;
mod verify;

use std::collections::BTreeMap;

use axum::Router;
use axum::http::{HeaderMap, HeaderValue};
use axum::routing::post;
use procura_formats::x401::{self, ProofResponse};
use procura_formats::x509::Roots;
use procura_rules::proof::{AskedBy, Issuer, ProofFault};
use procura_rules::{Caller, Name, Refusal};
use procura_store::StoreError;

pub(crate) use self::challenge::Verifier;
pub(crate) use self::verify::Shown;
use crate::config::Config;
use crate::{Gateway, StartError};

const REQUEST: &str = "proof-request";
const RESPONSE: &str = "proof-response";
pub(crate) const RESULT: &str = "proof-result";

pub(crate) fn routes() -> Router<Gateway> {
    Router::new().route(references::PATH, post(references::hold))
}

pub(crate) fn issuers(config: &Config) -> Result<BTreeMap<Name, Issuer>, StartError> {
    let mut issuers = BTreeMap::new();
    for (name, issuer) in &config.file.issuers {
        let path = config.path(&issuer.roots);
        let pem = std::fs::read_to_string(&path).map_err(|error| StartError::file(&path, error))?;
        let roots = Roots::from_pem(&pem).map_err(|error| StartError::file(&path, error))?;
        let roots = roots.for_any_purpose(issuer.any_purpose);
        let needs_status = issuer.needs_status.unwrap_or(true);
        issuers.insert(
            name.clone(),
            Issuer { roots, assurance: issuer.assurance, government: issuer.government, needs_status },
        );
    }
    Ok(issuers)
}

/// Why there is no proof.
pub(crate) enum Failure {
    Refused(ProofFault),
    /// The bank or the store could not say, so nothing is known against the proof.
    Outage(Refusal),
}

impl From<ProofFault> for Failure {
    fn from(fault: ProofFault) -> Self {
        Self::Refused(fault)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Outage(crate::call::closed(error))
    }
}

/// Two lines, or a list in one, are invalid (x401, "Header Syntax").
pub(crate) fn response_in(headers: &HeaderMap) -> Option<Result<ProofResponse, ProofFault>> {
    let sent = crate::http::joined(headers, RESPONSE)?;
    Some(if sent.contains(',') {
        Err(ProofFault::MultipleResponses)
    } else {
        ProofResponse::decode(&sent).ok_or(ProofFault::Malformed)
    })
}

pub(crate) fn result_header(fault: ProofFault) -> Option<HeaderValue> {
    x401::encode(&x401::error(fault.code(), &fault.to_string())).try_into().ok()
}

impl Gateway {
    /// For a refusal that wants a proof: a fresh request for one, and why the last was refused.
    pub(crate) async fn proof_headers(
        &self,
        caller: &Caller,
        refusal: &Refusal,
    ) -> Result<HeaderMap, Refusal> {
        let mut headers = HeaderMap::new();
        let (Some(wanted), Some(access)) = (refusal.wanted_proof(), caller.access()) else {
            return Ok(headers);
        };
        let asked_by = AskedBy::Agent { family: access.family.id.clone(), session: caller.session.clone() };
        let request = self
            .ask_for_proof(&access.grant.id, &access.grant.customer, &wanted.requirement, asked_by)
            .await?;
        let payload = x401::encode(&self.proof_payload(&request, &wanted.requirement));
        headers.insert(REQUEST, payload.try_into().map_err(|_| Refusal::unavailable())?);
        if let Some(result) = wanted.fault.and_then(result_header) {
            headers.insert(RESULT, result);
        }
        Ok(headers)
    }
}
