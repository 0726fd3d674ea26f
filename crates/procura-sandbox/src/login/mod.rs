//! The sandbox bank's login: an OpenID Connect provider for one client, with no passwords or sessions.

mod authorize;
mod codes;
#[cfg(test)]
mod tests;
mod token;

use std::sync::Arc;

use anyhow::Context as _;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use procura_formats::jose::{KeySet, SigningKey};
use procura_service::clock::Clock;
use serde_json::{Value, json};
use url::Url;

use crate::bank::Bank;

const AUTHORIZE_PATH: &str = "/login/authorize";
const TOKEN_PATH: &str = "/login/token";
const KEYS_PATH: &str = "/login/jwks";
const MAX_BODY_BYTES: usize = 16 * 1024;

const ACR_MULTI_FACTOR: &str = "mfa";
const ACR_PASSWORD: &str = "password";
/// The staff who can log in to the back office. Each is in the group of the same name, and the last has no role.
const STAFF: [&str; 5] = ["viewer", "support", "disputes", "administrator", "intern"];

#[derive(Clone)]
pub(crate) struct SandboxLoginConfig {
    /// The origin that the router is served at.
    pub(crate) issuer: String,
    pub(crate) client_id: String,
    pub(crate) client_secret: String,
    pub(crate) redirect_uri: String,
    /// The bank whose customers are offered, one button each.
    pub(crate) bank: Bank,
    /// The back office's redirect URI. A login for that address offers [`STAFF`] in place of the customers.
    pub(crate) staff_redirect_uri: String,
}

/// The OpenID Connect provider. Its clones share one key and one set of codes.
#[derive(Clone)]
pub(crate) struct SandboxLogin(Arc<Provider>);

struct Provider {
    config: SandboxLoginConfig,
    clock: Clock,
    /// New at each start. A client fetches the keys again when it meets an unknown `kid`.
    key: SigningKey,
    codes: codes::Codes,
}

impl SandboxLogin {
    pub(crate) fn new(config: SandboxLoginConfig, clock: Clock) -> anyhow::Result<Self> {
        let issuer = Url::parse(&config.issuer).context("the login's issuer is not a URL")?;
        anyhow::ensure!(issuer.path() == "/", "the login's issuer must be an origin, with no path");

        let key = SigningKey::generate()?;
        Ok(Self(Arc::new(Provider { config, clock, key, codes: codes::Codes::default() })))
    }

    /// Sets no fallback, so that it can be merged with the bank's router.
    pub(crate) fn router(&self) -> Router {
        Router::new()
            .route("/.well-known/openid-configuration", get(discovery))
            .route(KEYS_PATH, get(keys))
            .route(AUTHORIZE_PATH, get(authorize::open).post(authorize::submit))
            .route(TOKEN_PATH, post(token::exchange))
            .route_layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .with_state(Arc::clone(&self.0))
    }
}

/// Serves the provider's metadata (OpenID Connect Discovery, section 3).
async fn discovery(State(provider): State<Arc<Provider>>) -> Json<Value> {
    let issuer = &provider.config.issuer;
    let at = |path: &str| format!("{}{path}", issuer.trim_end_matches('/'));
    Json(json!({
        "issuer": issuer,
        "authorization_endpoint": at(AUTHORIZE_PATH),
        "token_endpoint": at(TOKEN_PATH),
        "jwks_uri": at(KEYS_PATH),
        "scopes_supported": ["openid"],
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": ["authorization_code"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["ES256"],
        "token_endpoint_auth_methods_supported": ["client_secret_basic"],
        "code_challenge_methods_supported": ["S256"],
        "acr_values_supported": [ACR_MULTI_FACTOR, ACR_PASSWORD],
        "claims_supported": ["sub", "auth_time", "acr"],
        "request_uri_parameter_supported": false,
        "authorization_response_iss_parameter_supported": true,
    }))
}

async fn keys(State(provider): State<Arc<Provider>>) -> Json<KeySet> {
    Json(KeySet::of(&[&provider.key]))
}
