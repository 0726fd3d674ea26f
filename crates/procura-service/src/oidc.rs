//! The bank's OpenID provider, as a relying party sees it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use moka::future::Cache;
use procura_formats::jose::{Audience, Jws, KeySet, NumericDate};
use procura_formats::{Digest, random};
use procura_rules::text;
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::clock::Clock;
use crate::config::{Config, SecretSource};
use crate::error::StartError;
use crate::params::Params;
use crate::{http_client, urls};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 256 << 10;
const CACHE_LIFE: Duration = Duration::from_secs(300);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(60);

/// The gateway's client at a provider, as the configuration has it.
pub(crate) struct OidcRegistration<'a> {
    pub(crate) issuer: &'a str,
    pub(crate) client_id: &'a str,
    pub(crate) secret: &'a SecretSource,
    pub(crate) scopes: &'a [String],
    pub(crate) ca: &'a Option<PathBuf>,
}

/// The gateway's client at an OpenID provider, for the authorization code flow with PKCE.
pub struct OidcClient {
    issuer: String,
    client_id: String,
    client_secret: SecretString,
    scope: String,
    http: reqwest::Client,
    discovery: Cache<(), Arc<Discovery>>,
}

/// The parts of a provider's discovery document that the gateway uses.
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

    /// Whether the client secret must go in the form. Basic authentication is the default (OpenID Connect Discovery 3).
    pub(crate) fn wants_secret_in_body(&self) -> bool {
        let methods = self.token_endpoint_auth_methods_supported.as_ref();
        methods.is_some_and(|methods| !methods.iter().any(|method| method == "client_secret_basic"))
    }
}

/// The part of a provider's token response that the gateway uses.
#[derive(Deserialize)]
struct TokenReply {
    id_token: String,
}

/// The claims by which an ID token is validated.
#[derive(Deserialize)]
struct IdTokenClaims {
    iss: String,
    aud: Audience,
    azp: Option<String>,
    exp: NumericDate,
    nonce: String,
}

/// What ties the provider's answer to the request that this browser made (OpenID Connect Core 3.1.2.1, RFC 7636).
#[derive(Serialize, Deserialize)]
pub struct LoginSecrets {
    nonce: String,
    verifier: String,
}

impl LoginSecrets {
    /// New secrets, for one login.
    pub fn random() -> Self {
        Self { nonce: random::text::<16>(), verifier: random::text::<32>() }
    }
}

/// Why a login gave no ID token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginError {
    /// The person cancelled it at the provider.
    Cancelled,
    /// The provider or its answer is at fault. The cause is in the node's log, and is not for the person.
    Failed,
}

impl LoginError {
    /// Logs why a login failed.
    pub fn failed(cause: impl AsRef<str>) -> Self {
        tracing::warn!(cause = cause.as_ref(), "a login failed");
        Self::Failed
    }
}

impl OidcClient {
    /// The client at the login that `[login]` describes.
    pub fn for_customers(config: &Config) -> Result<Self, StartError> {
        let login = &config.file.login;
        let registration = OidcRegistration {
            issuer: &login.issuer,
            client_id: &login.client_id,
            secret: &login.client_secret,
            scopes: &login.scopes,
            ca: &login.ca,
        };
        Self::new(config, &registration)
    }

    pub(crate) fn new(config: &Config, login: &OidcRegistration<'_>) -> Result<Self, StartError> {
        let others = login.scopes.iter().map(String::as_str).filter(|scope| *scope != "openid");
        Ok(Self {
            issuer: login.issuer.to_owned(),
            client_id: login.client_id.to_owned(),
            client_secret: config.secret(login.secret)?,
            scope: ["openid"].into_iter().chain(others).collect::<Vec<_>>().join(" "),
            http: http_client::build(config, login.ca, TIMEOUT, |builder| builder)?,
            discovery: Cache::builder().max_capacity(1).time_to_live(CACHE_LIFE).build(),
        })
    }

    /// The URL of the authentication request to send a browser to (OpenID Connect Core 3.1.2.1).
    pub async fn login_url(
        &self,
        callback: &str,
        state: &str,
        secrets: &LoginSecrets,
    ) -> Result<Url, LoginError> {
        let mut url = self.discover().await?.authorization_endpoint.clone();

        url.query_pairs_mut()
            .extend_pairs([
                ("response_type", "code"),
                ("client_id", &self.client_id),
                ("redirect_uri", callback),
            ])
            .extend_pairs([("scope", self.scope.as_str()), ("state", state), ("nonce", &secrets.nonce)])
            .extend_pairs([
                ("code_challenge", Digest::of(&secrets.verifier).to_string().as_str()),
                ("code_challenge_method", "S256"),
            ]);
        Ok(url)
    }

    /// Whether its discovery document says that it can give `auth_time`.
    pub async fn lists_auth_time(&self) -> Result<bool, LoginError> {
        Ok(self.discover().await?.claims_supported.iter().flatten().any(|claim| claim == "auth_time"))
    }

    /// Redeems the code in the provider's `response`, and returns the claims of the verified ID token.
    pub async fn finish(
        &self,
        callback: &str,
        response: &Params,
        secrets: &LoginSecrets,
        clock: &Clock,
    ) -> Result<Value, LoginError> {
        let discovery = self.discover().await?;
        // Checking `iss` stops another provider's response from being taken for this one's (RFC 9207 section 2.4).
        let names_itself = discovery.authorization_response_iss_parameter_supported == Some(true);
        if response.get("iss").map_or(names_itself, |iss| iss != self.issuer) {
            return Err(LoginError::failed(
                "the response names another issuer, or lacks the iss that the provider promises",
            ));
        }
        if let Some(error) = response.get("error").filter(|error| *error != "access_denied") {
            return Err(LoginError::failed(format!("the provider answered {}", text::line(error, 60))));
        }
        let code = response.get("code").ok_or(LoginError::Cancelled)?;
        let reply: TokenReply = self
            .json(self.token_request(&discovery, callback, code, secrets), "token endpoint")
            .await
            .map_err(LoginError::failed)?;
        // Logins are rare beside calls, so the keys are fetched each time and a rotation is never missed.
        let keys: KeySet = self
            .json(self.http.get(discovery.jwks_uri.clone()), "jwks_uri")
            .await
            .map_err(LoginError::failed)?;
        let claims = Jws::parse(&reply.id_token).and_then(|jws| jws.verify(&keys));
        let claims = claims.map_err(|error| LoginError::failed(format!("the ID token: {error}")))?;
        self.check(&claims, secrets, clock.now()).map(|()| claims).map_err(LoginError::failed)
    }

    fn token_request(
        &self,
        discovery: &Discovery,
        callback: &str,
        code: &str,
        secrets: &LoginSecrets,
    ) -> reqwest::RequestBuilder {
        let request = self.http.post(discovery.token_endpoint.clone());
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", callback),
            ("code_verifier", &secrets.verifier),
        ];
        let in_body = discovery.wants_secret_in_body();
        http_client::as_oauth_client(
            request,
            &form,
            &self.client_id,
            Some(self.client_secret.expose_secret()),
            in_body,
        )
    }

    /// Validates an ID token's issuer, audience, expiry and nonce (OpenID Connect Core 3.1.3.7).
    fn check(&self, claims: &Value, secrets: &LoginSecrets, now: Timestamp) -> Result<(), &'static str> {
        let token =
            IdTokenClaims::deserialize(claims).map_err(|_| "the ID token lacks iss, aud, exp or nonce")?;
        let is_ours = token.aud.contains(&self.client_id)
            && token.azp.map_or(token.aud.len() == 1, |azp| azp == self.client_id);
        if token.iss != self.issuer || !is_ours {
            return Err("the ID token is from another issuer, or for another client");
        }
        if token.exp.0 <= now - CLOCK_SKEW || token.nonce != secrets.nonce {
            return Err("the ID token has expired, or is from another login");
        }
        Ok(())
    }

    async fn discover(&self) -> Result<Arc<Discovery>, LoginError> {
        let fetch = async {
            let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
            let found: Discovery = self.json(self.http.get(url), "discovery document").await?;
            // The document must name the very issuer that it was fetched for (OpenID Connect Discovery 4.3).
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
        self.discovery.try_get_with((), fetch).await.map_err(|cause| LoginError::failed(cause.as_str()))
    }

    async fn json<T: DeserializeOwned>(
        &self,
        request: reqwest::RequestBuilder,
        what: &str,
    ) -> Result<T, String> {
        let response = request.send().await.and_then(reqwest::Response::error_for_status);
        let response =
            response.map_err(|error| format!("the provider's {what}: {}", http_client::cause(error)))?;
        let body = http_client::body(response, MAX_REPLY_BYTES).await;
        body.ok()
            .and_then(|body| http_client::json(&body))
            .ok_or_else(|| format!("the provider's {what} is not what OpenID Connect describes"))
    }
}
