//! The token exchange of RFC 8693, as x401 uses it.

use axum::http::HeaderMap;
use procura_formats::x401::ARTIFACT_TYPE;
use serde_json::Value;
use url::Url;

use super::error::OAuthError;
use super::{TOKEN, required};
use crate::Gateway;
use crate::http::Params;
use crate::x401::Failure;

pub(super) async fn exchange(
    gateway: &Gateway,
    headers: &HeaderMap,
    params: &Params,
) -> Result<Value, OAuthError> {
    if required(params, "subject_token_type")? != ARTIFACT_TYPE {
        return Err(OAuthError::invalid_request(format!("subject_token_type must be {ARTIFACT_TYPE}.")));
    }
    // x401 lets an agent name the address that it called, so any path of the gateway's will do.
    let is_ours = |named: &str| {
        Url::parse(named).is_ok_and(|url| {
            url.origin().ascii_serialization() == gateway.urls.origin() && url.fragment().is_none()
        })
    };
    // RFC 8693 section 2.2.2. A proof's own audience is the verifier's id.
    let is_us = |named: &str| is_ours(named) || named == gateway.verifier.client_id;
    if !params.all("resource").all(is_ours) || !params.all("audience").all(is_us) {
        return Err(OAuthError::new(
            "invalid_target",
            format!("The resource and the audience must be at {}.", gateway.urls.origin()),
        ));
    }
    gateway.proof(headers, TOKEN).transpose()?;
    let artifact = required(params, "subject_token")?;
    let client = match params.get("client_id").or(params.get("client_assertion")) {
        Some(_) => Some(gateway.authenticate_client(headers, params).await?.client.id),
        None => None,
    };
    gateway.exchange(artifact, client.as_ref()).await.map_err(|failure| match failure {
        Failure::Refused(fault) => OAuthError::refused_proof(fault),
        Failure::Outage(refusal) => refusal.into(),
    })
}
