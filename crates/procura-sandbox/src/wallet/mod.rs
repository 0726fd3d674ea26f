//! An issuer of identity credentials and a wallet that holds them, so that nobody needs a phone.

mod issuer;
mod page;
mod request;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use procura_formats::Digest;
use procura_formats::jose::{self, SigningKey};
use procura_service::clock::Clock;
use serde_json::{Value, json};

use self::issuer::Issuer;
use self::request::{PROTOCOL, VerifierRequest};

const STATUS_PATH: &str = "/issuer/status";

/// Each holder's label, family name and birth date, as the issuer knows them. The bank has never seen the last two.
const HOLDERS: [(&str, &str, &str); 5] = [
    ("cust-1001", "One", "1990-01-01"),
    ("cust-1002", "Two", "1990-02-02"),
    ("cust-1003", "Three", "1990-03-03"),
    ("newcomer-1", "Four", "1990-04-04"),
    ("newcomer-2", "Five", "1990-05-05"),
];

/// What a newcomer types into an application. Tax numbers in this range are set aside for examples.
pub const NEWCOMERS_DETAILS: [(&str, &str); 5] = [
    ("tax_number", "987-65-4320"),
    ("street", "4 Quince Street"),
    ("city", "Albany"),
    ("state", "NY"),
    ("zip", "12207"),
];

/// The person whom a credential describes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CredentialHolder {
    /// The person's first name.
    pub given_name: String,
    /// The person's last name.
    pub family_name: String,
    /// The date of birth, written like `1990-01-01`.
    pub birth_date: String,
}

impl CredentialHolder {
    /// The person with this label, if there is one. A customer's label is their id.
    pub fn of(label: &str) -> Option<Self> {
        let (_, family_name, birth_date) = HOLDERS.into_iter().find(|(known, ..)| *known == label)?;
        Some(Self {
            given_name: "Sandbox".into(),
            family_name: family_name.into(),
            birth_date: birth_date.into(),
        })
    }
}

/// A wallet together with its issuer, which makes a new credential for each presentation.
#[derive(Clone)]
pub struct Wallet {
    issuer: Arc<Issuer>,
    clock: Clock,
}

impl Wallet {
    /// Loads the issuer from `dir/issuer`, or makes it there. A verifier trusts `dir/issuer/root.pem`.
    pub fn open(dir: &Path, bank_url: &str, clock: Clock) -> Result<Self> {
        Ok(Self { issuer: Arc::new(Issuer::open(&dir.join("issuer"), bank_url, clock.now())?), clock })
    }

    /// Answers an x401 payload's `credential_requirements` with a Credential Result, as a remote handler does.
    pub fn present(&self, credential_requirements: &Value, person: &CredentialHolder) -> Result<Value> {
        self.answer(&VerifierRequest::read(credential_requirements, self.clock.now())?, person)
    }

    /// Marks every credential of this person as revoked, until the sandbox stops.
    pub fn revoke(&self, person: &CredentialHolder) {
        self.issuer.revoke(person);
    }

    /// The routes of the wallet's page and of the issuer's status list.
    pub fn router(&self) -> Router {
        Router::new()
            .route(STATUS_PATH, get(status))
            .route("/wallet", post(page::ask))
            .with_state(self.clone())
    }

    fn answer(&self, request: &VerifierRequest, person: &CredentialHolder) -> Result<Value> {
        let now = self.clock.now();
        let holder = SigningKey::generate()?;
        let choice = request.choose()?;
        let mut presentation =
            self.issuer.issue(person, holder.public(), now)?.disclosing(|name| choice.claims.contains(&name));
        // RFC 9901, section 4.3. With no browser to name an origin, x401 makes `client_id` the audience.
        let binding = json!({
            "iat": now.as_second(),
            "aud": request.client_id,
            "nonce": request.nonce,
            "sd_hash": Digest::of(&presentation),
        });
        presentation.push_str(&holder.sign_with([("typ", json!("kb+jwt"))], &binding)?);

        let mut data = json!({ "vp_token": { choice.query_id: [presentation] } });
        if request.response_mode == "dc_api.jwt" {
            let (to, kid) = request.encryption_key().context("the request has no key to encrypt to")?;
            data = json!({ "response": jose::encrypt(&to, kid, data.to_string().as_bytes())? });
        }
        Ok(json!({ "protocol": PROTOCOL, "data": data }))
    }
}

async fn status(State(wallet): State<Wallet>) -> Response {
    let headers = [(CONTENT_TYPE, "application/statuslist+jwt"), (CACHE_CONTROL, "no-store")];
    let list = wallet.issuer.status_list(wallet.clock.now());
    list.map(|list| (headers, list)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
}
