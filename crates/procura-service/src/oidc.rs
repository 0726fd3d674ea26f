//! The bank's OpenID provider, as a relying party sees it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use moka::future::Cache;
use procura_formats::Digest;
use procura_formats::jose::{Audience, Jws, KeySet, NumericDate};
use procura_rules::text;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::door::Pending;
use crate::config::{Config, Secret};
use crate::http::{Params, client};
use crate::pages::Problem;
use crate::{Clock, StartError, urls};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 256 << 10;
const CACHE_LIFE: Duration = Duration::from_secs(300);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(60);

/// The gateway's client at a provider, as the configuration has it.
pub(crate) struct Registration<'a> {
    pub(crate) issuer: &'a str,
    pub(crate) client_id: &'a str,
    pub(crate) secret: &'a Secret,
    pub(crate) scopes: &'a [String],
    pub(crate) ca: &'a Option<PathBuf>,
}

pub(crate) struct Provider {
    issuer: String,
    client_id: String,
    client_secret: SecretString,
    scope: String,
    http: reqwest::Client,
    discovery: Cache<(), Arc<Discovery>>,
}

#[derive(Deserialize)]
pub(crate) struct Discovery {
    pub(crate) issuer: String,
    authorization_endpoint: Url,
    pub(crate) token_endpoint: Url,
    pub(crate) jwks_uri: Url,
    pub(crate) acr_values_supported: Option<Vec<String>>,
    claims_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    authorization_response_iss_parameter_supported: Option<bool>,
}

impl Discovery {
    pub(crate) fn is_secure(&self) -> bool {
        [&self.authorization_endpoint, &self.token_endpoint, &self.jwks_uri].into_iter().all(urls::is_secure)
    }

    /// Basic authentication is the default (OpenID Connect Discovery 3).
    pub(crate) fn wants_secret_in_body(&self) -> bool {
        let methods = self.token_endpoint_auth_methods_supported.as_ref();
        methods.is_some_and(|methods| !methods.iter().any(|method| method == "client_secret_basic"))
    }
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
}

/// Whoever signs in hears only that it failed. The operator's log has the cause.
pub(super) fn failed(cause: impl AsRef<str>) -> Problem {
    tracing::warn!(cause = cause.as_ref(), "a login failed");
    Problem::new(
        StatusCode::BAD_GATEWAY,
        "We could not sign you in",
        "Nothing has changed. Please try again in a moment.",
    )
}

impl Provider {
    pub(crate) fn new(config: &Config, login: &Registration<'_>) -> Result<Self, StartError> {
        let others = login.scopes.iter().map(String::as_str).filter(|scope| *scope != "openid");
        Ok(Self {
            issuer: login.issuer.to_owned(),
            client_id: login.client_id.to_owned(),
            client_secret: config.secret(login.secret)?,
            scope: ["openid"].into_iter().chain(others).collect::<Vec<_>>().join(" "),
            http: client::build(config, login.ca, TIMEOUT, |builder| builder)?,
            discovery: Cache::builder().max_capacity(1).time_to_live(CACHE_LIFE).build(),
        })
    }

    /// OpenID Connect Core 3.1.2.1.
    pub(super) async fn login_url(
        &self,
        callback: &str,
        state: &str,
        pending: &Pending,
    ) -> Result<Url, Problem> {
        let mut url = self.discover().await?.authorization_endpoint.clone();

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
            ]);
        Ok(url)
    }

    /// Whether its discovery document says that it can give `auth_time`.
    pub(super) async fn lists_auth_time(&self) -> Result<bool, Problem> {
        Ok(self.discover().await?.claims_supported.iter().flatten().any(|claim| claim == "auth_time"))
    }

    pub(super) async fn finish(
        &self,
        callback: &str,
        response: &Params,
        pending: &Pending,
        clock: &Clock,
    ) -> Result<Value, Problem> {
        let discovery = self.discover().await?;
        // RFC 9207 section 2.4.
        let names_itself = discovery.authorization_response_iss_parameter_supported == Some(true);
        if response.get("iss").map_or(names_itself, |iss| iss != self.issuer) {
            return Err(failed(
                "the response names another issuer, or lacks the iss that the provider promises",
            ));
        }
        if let Some(error) = response.get("error").filter(|error| *error != "access_denied") {
            return Err(failed(format!("the provider answered {}", text::line(error, 60))));
        }
        let code = response.get("code").ok_or_else(|| {
            Problem::new(
                StatusCode::FORBIDDEN,
                "You are not signed in",
                "The sign-in was cancelled, and nothing has changed.",
            )
        })?;
        let reply: TokenReply = self
            .json(self.token_request(&discovery, callback, code, pending), "token endpoint")
            .await
            .map_err(failed)?;
        // Logins are rare beside calls, so the keys are fetched each time and a rotation is never missed.
        let keys: KeySet =
            self.json(self.http.get(discovery.jwks_uri.clone()), "jwks_uri").await.map_err(failed)?;
        let claims = Jws::parse(&reply.id_token).and_then(|jws| jws.verify(&keys));
        let claims = claims.map_err(|error| failed(format!("the ID token: {error}")))?;
        self.check(&claims, pending, clock.now()).map(|()| claims).map_err(failed)
    }

    fn token_request(
        &self,
        discovery: &Discovery,
        callback: &str,
        code: &str,
        pending: &Pending,
    ) -> reqwest::RequestBuilder {
        let request = self.http.post(discovery.token_endpoint.clone());
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", callback),
            ("code_verifier", &pending.verifier),
        ];
        let in_body = discovery.wants_secret_in_body();
        client::as_oauth_client(
            request,
            &form,
            (&self.client_id, Some(self.client_secret.expose_secret())),
            in_body,
        )
    }

    /// OpenID Connect Core 3.1.3.7.
    fn check(&self, claims: &Value, pending: &Pending, now: Timestamp) -> Result<(), &'static str> {
        let token = IdToken::deserialize(claims).map_err(|_| "the ID token lacks iss, aud, exp or nonce")?;
        let is_ours = token.aud.contains(&self.client_id)
            && token.azp.map_or(token.aud.len() == 1, |azp| azp == self.client_id);
        if token.iss != self.issuer || !is_ours {
            return Err("the ID token is from another issuer, or for another client");
        }
        if token.exp.0 <= now - CLOCK_SKEW || token.nonce != pending.nonce {
            return Err("the ID token has expired, or is from another login");
        }
        Ok(())
    }

    async fn discover(&self) -> Result<Arc<Discovery>, Problem> {
        let fetch = async {
            let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
            let found: Discovery = self.json(self.http.get(url), "discovery document").await?;
            // OpenID Connect Discovery 4.3.
            if found.issuer != self.issuer {
                return Err(format!(
                    "the configured issuer differs from the provider's own, {:?}",
                    found.issuer
                ));
            }
            if !found.is_secure() {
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
        body.ok()
            .and_then(|body| client::json(&body))
            .ok_or_else(|| format!("the provider's {what} is not what OpenID Connect describes"))
    }
}
