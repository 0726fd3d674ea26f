//! The wallet as a web page: x401's relayed delivery, with the browser carrying both messages.

use anyhow::{Context, Result, ensure};
use askama::Template;
use axum::Form;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::response::{IntoResponse, Response};
use procura_formats::base64url;
use serde::Deserialize;
use serde_json::Value;
use url::{Host, Url};

use super::issuer::CLAIMS;
use super::request::VerifierRequest;
use super::{CredentialHolder, HOLDERS, Wallet};

#[derive(Deserialize)]
pub(super) struct WalletSubmission {
    payload: String,
}

#[derive(Deserialize)]
struct Payload {
    credential_requirements: Value,
    return_uri: Url,
}

#[derive(Template)]
#[template(path = "wallet.html")]
struct WalletPage {
    offer: Result<SharingOffer, String>,
}

struct SharingOffer {
    verifier: String,
    claims: Vec<&'static str>,
    return_uri: Url,
    /// Each holder's label, and their Credential Result.
    results: Vec<(&'static str, String)>,
}

pub(super) async fn ask(State(wallet): State<Wallet>, Form(form): Form<WalletSubmission>) -> Response {
    let offer = offer(&wallet, &form.payload).map_err(|problem| problem.to_string());
    let status = if offer.is_ok() { StatusCode::OK } else { StatusCode::BAD_REQUEST };
    // The Back button cannot show the answer to a POST that the browser may not keep.
    ([(CACHE_CONTROL, "private")], crate::page::respond(status, &WalletPage { offer })).into_response()
}

fn offer(wallet: &Wallet, payload: &str) -> Result<SharingOffer> {
    let Payload { credential_requirements, return_uri } = base64url::decode(payload)
        .and_then(|json| serde_json::from_slice(&json).ok())
        .context("it is not an x401 payload with a return_uri")?;
    ensure!(is_loopback(&return_uri), "this wallet answers only sites on this computer");
    let request = VerifierRequest::read(&credential_requirements, wallet.clock.now())?;
    let chosen = request.choose()?.claims;
    let result = |id: &'static str| {
        let person = CredentialHolder::of(id).context("there is no such holder")?;
        anyhow::Ok((id, wallet.answer(&request, &person)?.to_string()))
    };
    Ok(SharingOffer {
        verifier: request.expected_origins.first().unwrap_or(&request.client_id).clone(),
        claims: CLAIMS
            .into_iter()
            .filter(|(name, _)| chosen.contains(name))
            .map(|(_, label)| label)
            .collect(),
        return_uri,
        results: HOLDERS.into_iter().map(|(id, ..)| result(id)).collect::<Result<_>>()?,
    })
}

fn is_loopback(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
        && url.host().is_some_and(|host| match host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.is_loopback(),
        })
}
