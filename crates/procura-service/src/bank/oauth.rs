//! The gateway's own access token for the bank's API, by client credentials (RFC 6749 section 4.4).

use std::sync::{Mutex, MutexGuard, PoisonError};

use http::HeaderValue;
use jiff::{SignedDuration, Timestamp};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::Url;

use super::service::sensitive;
use crate::clock::Clock;
use crate::config::{Config, ServiceConfig};
use crate::error::StartError;
use crate::http_client;

const MAX_REPLY_BYTES: usize = 64 << 10;
const DEFAULT_LIFE_SECS: i64 = 300;
const MAX_LIFE_SECS: i64 = 86_400;
/// The token endpoint is asked at most this often, whatever goes wrong.
const MIN_FETCH_INTERVAL: SignedDuration = SignedDuration::from_secs(5);
/// The error codes of RFC 6749 section 5.2. Whatever else the endpoint says is not logged, since it may quote the
/// secret.
const ERRORS: &[&str] = &[
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

/// Fetches and caches the gateway's access token for one service.
pub(super) struct ServiceTokens {
    table: String,
    url: Url,
    client_id: String,
    client_secret: Option<SecretString>,
    secret_in_body: bool,
    form: Vec<(&'static str, String)>,
    latest: Mutex<Option<CachedToken>>,
    /// Held by the one caller who asks for everybody.
    fetching: tokio::sync::Mutex<()>,
}

/// The latest token, or why there is none, and how long that answer stands.
struct CachedToken {
    token: Result<HeaderValue, String>,
    fetched_at: Timestamp,
    good_until: Timestamp,
}

impl ServiceTokens {
    /// `None` where the service signs in another way.
    pub(super) fn new(
        config: &Config,
        table: &str,
        service: &ServiceConfig,
    ) -> Result<Option<Self>, StartError> {
        let Some(oauth) = &service.oauth else { return Ok(None) };
        let form = [
            ("grant_type", Some("client_credentials".to_owned())),
            ("scope", oauth.scope.clone()),
            ("audience", oauth.audience.clone()),
            ("resource", oauth.resource.clone()),
        ];
        Ok(Some(Self {
            table: table.to_owned(),
            url: oauth.token_url.get().clone(),
            client_id: oauth.client_id.clone(),
            client_secret: oauth.client_secret.as_ref().map(|secret| config.secret(secret)).transpose()?,
            secret_in_body: oauth.secret_in_body,
            form: form.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
            latest: Mutex::default(),
            fetching: tokio::sync::Mutex::default(),
        }))
    }

    pub(super) async fn get(&self, http: &reqwest::Client, clock: &Clock) -> Result<HeaderValue, String> {
        let kept = || {
            let now = clock.now();
            self.latest().as_ref().filter(|latest| now < latest.good_until).map(|latest| latest.token.clone())
        };
        if let Some(token) = kept() {
            return token;
        }
        let _turn = self.fetching.lock().await;
        if let Some(token) = kept() {
            return token;
        }
        let fetched_at = clock.now();
        let (token, good_until) = match self.fetch(http).await {
            // The token is renewed early, so that none lapses between a look-up and its write.
            Ok((token, life)) => (Ok(token), fetched_at + life * 4 / 5),
            Err(cause) => (Err(cause), clock.now() + MIN_FETCH_INTERVAL),
        };
        *self.latest() = Some(CachedToken { token: token.clone(), fetched_at, good_until });
        token
    }

    /// Gives up a token that the bank turned down. Returns whether [`Self::get`] may now have another.
    pub(super) fn discard(&self, refused: &HeaderValue, now: Timestamp) -> bool {
        let mut latest = self.latest();
        let Some(same) = latest.as_ref().filter(|latest| latest.token.as_ref() == Ok(refused)) else {
            return true;
        };
        let is_due = now >= same.fetched_at + MIN_FETCH_INTERVAL;
        if is_due {
            *latest = None;
        }
        is_due
    }

    fn latest(&self) -> MutexGuard<'_, Option<CachedToken>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn fetch(&self, http: &reqwest::Client) -> Result<(HeaderValue, SignedDuration), String> {
        let form: Vec<_> = self.form.iter().map(|(name, value)| (*name, value.as_str())).collect();
        let secret = self.client_secret.as_ref().map(ExposeSecret::expose_secret);
        let request = http_client::as_oauth_client(
            http.post(self.url.clone()),
            &form,
            &self.client_id,
            secret,
            self.secret_in_body,
        );
        let response = request.send().await;
        let response = response
            .map_err(|error| format!("its token endpoint: {}", http_client::advice(error, &self.table)))?;
        let status = response.status();
        let body = http_client::body(response, MAX_REPLY_BYTES).await;
        let reply: Value = body.ok().and_then(|body| http_client::json(&body)).unwrap_or_default();
        let text = |name: &str| reply.get(name).and_then(Value::as_str);

        let is_bearer = text("token_type").is_none_or(|kind| kind.eq_ignore_ascii_case("bearer"));
        let token =
            text("access_token").filter(|token| status.is_success() && is_bearer && !token.is_empty());
        let Some(token) = token.and_then(|token| sensitive(format!("Bearer {token}"))) else {
            let error = text("error").filter(|error| ERRORS.contains(error)).unwrap_or("no bearer token");
            return Err(format!(
                "its token endpoint answered {} with {error}. Check `oauth` in [{}]: the URL, the client's id and \
                 secret, the scope, and whether it needs `secret_in_body = true`",
                status.as_u16(),
                self.table
            ));
        };
        // Some servers write it as a string.
        let life =
            reply.get("expires_in").and_then(|life| life.as_i64().or_else(|| life.as_str()?.parse().ok()));
        Ok((token, SignedDuration::from_secs(life.unwrap_or(DEFAULT_LIFE_SECS).clamp(1, MAX_LIFE_SECS))))
    }
}
