//! The bank's OpenID provider, as a relying party sees it.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use moka::future::Cache;
use procura_formats::Digest;
use procura_formats::jose::{Audience, Jws, KeySet, NumericDate};
use procura_rules::CustomerId;
use procura_rules::passkey::{self, Login};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::visit::VISIT_LIFE;
use super::{Freshness, Pending};
use crate::config::Config;
use crate::http::{Params, client};
use crate::pages::Problem;
use crate::{Clock, StartError, urls};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 256 << 10;
const CACHE_LIFE: Duration = Duration::from_secs(300);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(60);
const DEFAULT_PASSKEY_MAX_AGE: SignedDuration = SignedDuration::from_mins(5);

pub(crate) struct Provider {
    issuer: String,
    client_id: String,
    client_secret: SecretString,
    scope: String,
    customer_claim: String,
    pub(crate) passkeys: passkey::Policy,
    http: reqwest::Client,
    discovery: Cache<(), Arc<Discovery>>,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    authorization_endpoint: Url,
    token_endpoint: Url,
    jwks_uri: Url,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct TokenReply {
    id_token: String,
}

#[derive(Deserialize)]
struct IdToken {
    iss: String,
    aud: Audience,
    azp: Option<String>,
    exp: NumericDate,
    nonce: String,
    acr: Option<String>,
    auth_time: Option<NumericDate>,
}

/// The customer hears only that it failed. The operator's log has the cause.
fn failed(cause: impl AsRef<str>) -> Problem {
    tracing::warn!(cause = cause.as_ref(), "a login failed");
    Problem::new(
        StatusCode::BAD_GATEWAY,
        "We could not sign you in",
        "Nothing has changed. Please try again in a moment.",
    )
}

impl Provider {
    pub(crate) fn new(config: &Config) -> Result<Self, StartError> {
        let login = &config.file.login;
        let others = login.scopes.iter().map(String::as_str).filter(|scope| *scope != "openid");
        Ok(Self {
            issuer: login.issuer.get().clone(),
            client_id: login.client_id.clone(),
            client_secret: config.secret(&login.client_secret)?,
            scope: ["openid"].into_iter().chain(others).collect::<Vec<_>>().join(" "),
            customer_claim: login.customer_claim.clone().unwrap_or_else(|| "sub".to_owned()),
            passkeys: passkey::Policy {
                acr: login.passkey_acr.get().clone(),
                max_age: login.passkey_max_age.map_or(DEFAULT_PASSKEY_MAX_AGE, |period| period.0),
            },
            http: client::build(config, &login.ca, TIMEOUT, |builder| builder)?,
            discovery: Cache::builder().max_capacity(1).time_to_live(CACHE_LIFE).build(),
        })
    }

    /// OpenID Connect Core 3.1.2.1. `max_age` obliges the provider to say when the customer logged in.
    pub(super) async fn login_url(
        &self,
        callback: &str,
        state: &str,
        pending: &Pending,
        freshness: Freshness,
    ) -> Result<Url, Problem> {
        let mut url = self.discover().await?.authorization_endpoint.clone();
        let max_age = if freshness == Freshness::Now { self.passkeys.max_age } else { VISIT_LIFE };
        url.query_pairs_mut()
            .extend_pairs([
                ("response_type", "code"),
                ("client_id", &self.client_id),
                ("redirect_uri", callback),
            ])
            .extend_pairs([("scope", self.scope.as_str()), ("state", state), ("nonce", &pending.nonce)])
            .extend_pairs([
                ("code_challenge", Digest::of(&pending.verifier).to_string().as_str()),
                ("code_challenge_method", "S256"),
            ])
            .extend_pairs([
                ("acr_values", self.passkeys.acr.join(" ")),
                ("max_age", max_age.as_secs().to_string()),
            ])
            .extend_pairs((freshness == Freshness::Now).then_some(("prompt", "login")));
        Ok(url)
    }

    pub(super) async fn finish(
        &self,
        callback: &str,
        response: &Params,
        pending: &Pending,
        clock: &Clock,
    ) -> Result<Login, Problem> {
        // RFC 9207 section 2.4.
        if response.get("iss").is_some_and(|iss| iss != self.issuer) {
            return Err(failed("the response names another issuer"));
        }
        let code = response.get("code").ok_or_else(|| {
            Problem::new(
                StatusCode::FORBIDDEN,
                "You are not signed in",
                "The sign-in was cancelled, and nothing has changed.",
            )
        })?;
        let discovery = self.discover().await?;
        let reply: TokenReply = self
            .json(self.token_request(&discovery, callback, code, pending), "token endpoint")
            .await
            .map_err(failed)?;
        // Logins are rare beside calls, so the keys are fetched each time and a rotation is never missed.
        let keys: KeySet =
            self.json(self.http.get(discovery.jwks_uri.clone()), "jwks_uri").await.map_err(failed)?;
        let claims = Jws::parse(&reply.id_token).and_then(|jws| jws.verify(&keys));
        self.login(&claims.map_err(|error| failed(format!("the ID token: {error}")))?, pending, clock.now())
            .map_err(failed)
    }

    fn token_request(
        &self,
        discovery: &Discovery,
        callback: &str,
        code: &str,
        pending: &Pending,
    ) -> reqwest::RequestBuilder {
        let request = self.http.post(discovery.token_endpoint.clone());
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", callback),
            ("code_verifier", &pending.verifier),
        ];
        let (id, secret) = (self.client_id.as_str(), self.client_secret.expose_secret());
        let methods = discovery.token_endpoint_auth_methods_supported.as_ref();
        if methods.is_none_or(|methods| methods.iter().any(|method| method == "client_secret_basic")) {
            // RFC 6749 section 2.3.1.
            let encode =
                |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            return request.basic_auth(encode(id), Some(encode(secret))).form(&form);
        }
        form.extend([("client_id", id), ("client_secret", secret)]);
        request.form(&form)
    }

    /// OpenID Connect Core 3.1.3.7.
    fn login(&self, claims: &Value, pending: &Pending, now: Timestamp) -> Result<Login, &'static str> {
        let token = IdToken::deserialize(claims).map_err(|_| "the ID token lacks iss, aud, exp or nonce")?;
        let is_ours = token.aud.contains(&self.client_id)
            && token.azp.map_or(token.aud.len() == 1, |azp| azp == self.client_id);
        if token.iss != self.issuer || !is_ours {
            return Err("the ID token is from another issuer, or for another client");
        }
        if token.exp.0 <= now - CLOCK_SKEW || token.nonce != pending.nonce {
            return Err("the ID token has expired, or is from another login");
        }
        let customer = match claims.get(&self.customer_claim) {
            Some(Value::String(id)) => CustomerId::parse(id),
            Some(Value::Number(id)) => CustomerId::parse(id.as_str()),
            _ => None,
        };
        let customer = customer.ok_or("the ID token lacks the claim that login.customer_claim names")?;
        Ok(Login { customer, acr: token.acr, auth_time: token.auth_time.map(|time| time.0) })
    }

    async fn discover(&self) -> Result<Arc<Discovery>, Problem> {
        let fetch = async {
            let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
            let found: Discovery = self.json(self.http.get(url), "discovery document").await?;
            // OpenID Connect Discovery 4.3.
            if found.issuer != self.issuer {
                return Err(format!("login.issuer differs from the provider's own, {:?}", found.issuer));
            }
            if ![&found.authorization_endpoint, &found.token_endpoint, &found.jwks_uri]
                .into_iter()
                .all(urls::is_secure)
            {
                return Err("one of the provider's endpoints is not HTTPS".to_owned());
            }
            Ok(Arc::new(found))
        };
        self.discovery.try_get_with((), fetch).await.map_err(|cause| failed(cause.as_str()))
    }

    async fn json<T: DeserializeOwned>(
        &self,
        request: reqwest::RequestBuilder,
        what: &str,
    ) -> Result<T, String> {
        let response = request.send().await.and_then(reqwest::Response::error_for_status);
        let response =
            response.map_err(|error| format!("the provider's {what}: {}", client::cause(error)))?;
        let body = client::body(response, MAX_REPLY_BYTES).await;
        body.and_then(|body| serde_json::from_slice(&body).ok())
            .ok_or_else(|| format!("the provider's {what} is not what OpenID Connect describes"))
    }
}
