//! The gateway as the client of somebody else's token endpoint (RFC 6749 section 3.2).

use std::fmt;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use http::{HeaderMap, header};
use jiff::{SignedDuration, Timestamp};
use procura_formats::jose::ClientKey;
use procura_formats::{Digest, base64url, random};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use url::Url;

use crate::config::{ClientKeyConfig, Config, SecretSource};
use crate::error::StartError;
use crate::http_client;

const MAX_REPLY_BYTES: usize = 256 << 10;
const ASSERTION_LIFE_SECS: i64 = 60;
/// The `client_assertion_type` of a signed JWT (RFC 7523 section 2.2).
pub(crate) const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
/// The life that an access token is taken to have if the endpoint states none.
const DEFAULT_LIFE: SignedDuration = SignedDuration::from_mins(5);
const MAX_LIFE_SECS: i64 = 366 * 86_400;
/// The error codes of RFC 6749 section 5.2 and RFC 8693 section 2.2.2. Whatever else an endpoint says is not logged,
/// since it may quote a secret.
const ERRORS: [&str; 7] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
    "invalid_target",
];

/// The gateway's id at an authorization server, and its proof of that.
pub(crate) struct TokenClient {
    /// Its table in the configuration, for messages.
    table: String,
    pub(crate) id: String,
    proof: ClientProof,
}

enum ClientProof {
    /// The connection's client certificate is the proof (RFC 8705 section 2).
    Certificate,
    Secret(SecretString),
    Key(Box<AssertionSigner>),
}

/// Signs the assertions of `private_key_jwt`.
struct AssertionSigner {
    key: ClientKey,
    header: Vec<(&'static str, Value)>,
    audience: Option<String>,
}

/// A token endpoint, and how it wants to be asked.
pub(crate) struct TokenUrl {
    pub(crate) url: Url,
    /// Whether the client's secret goes in the form, and not by Basic authentication (RFC 6749 section 2.3.1).
    pub(crate) secret_in_body: bool,
    pub(crate) headers: HeaderMap,
}

/// A successful reply of a token endpoint (RFC 6749 section 5.1). It has no `Debug`, so that it cannot be logged.
pub(crate) struct IssuedTokens {
    /// Only a bearer token, since the gateway can present no other kind.
    pub(crate) access_token: Option<String>,
    pub(crate) life: Option<SignedDuration>,
    pub(crate) refresh_token: Option<String>,
    pub(crate) id_token: Option<String>,
}

impl IssuedTokens {
    /// When to renew the access token, if its life is believed up to `max_life`. It is renewed early, so that none
    /// lapses between a look-up and its write.
    pub(crate) fn renew_at(&self, asked_at: Timestamp, max_life: SignedDuration) -> Timestamp {
        asked_at + self.life.unwrap_or(DEFAULT_LIFE).min(max_life) * 4 / 5
    }
}

/// Why a token endpoint issued nothing. It quotes nothing that the endpoint said but a standard error code.
#[derive(Debug)]
pub(crate) enum TokenFailure {
    /// The endpoint was not reached. The text says why, and what to try.
    NoAnswer(String),
    Refused {
        status: u16,
        error: Option<&'static str>,
    },
}

impl TokenFailure {
    /// Whether the grant itself is invalid, expired or revoked, so that asking again cannot help.
    pub(crate) fn is_invalid_grant(&self) -> bool {
        matches!(self, Self::Refused { status: ..500, error: Some("invalid_grant") })
    }
}

impl fmt::Display for TokenFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoAnswer(cause) => write!(f, "token endpoint: {cause}"),
            Self::Refused { status, error } => {
                write!(f, "token endpoint answered {status} with {}", error.unwrap_or("no token"))
            }
        }
    }
}

impl TokenClient {
    pub(crate) fn new(
        config: &Config,
        table: &str,
        id: &str,
        secret: Option<&SecretSource>,
        key: Option<&ClientKeyConfig>,
    ) -> Result<Self, StartError> {
        let proof = match (secret, key) {
            (Some(secret), _) => ClientProof::Secret(config.secret(secret)?),
            (None, Some(key)) => ClientProof::Key(Box::new(AssertionSigner::load(config, key)?)),
            (None, None) => ClientProof::Certificate,
        };
        Ok(Self { table: table.to_owned(), id: id.to_owned(), proof })
    }

    /// Makes one token request with the parameters of a grant.
    pub(crate) async fn request(
        &self,
        http: &reqwest::Client,
        endpoint: &TokenUrl,
        grant: &[(&str, &str)],
        now: Timestamp,
    ) -> Result<IssuedTokens, TokenFailure> {
        let response = self.authenticated(http, endpoint, grant, now)?.send().await;
        let response =
            response.map_err(|error| TokenFailure::NoAnswer(http_client::advice(error, &self.table)))?;
        let status = response.status();
        let body = http_client::body(response, MAX_REPLY_BYTES).await;
        let body =
            body.map_err(|error| TokenFailure::NoAnswer(format!("its reply was not read, as {error}")))?;
        let reply: Value = http_client::json(&body).unwrap_or_default();
        let text = |name: &str| reply.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
        if !status.is_success() || !reply.is_object() || text("error").is_some() {
            let error = ERRORS.into_iter().find(|error| text("error") == Some(error));
            return Err(TokenFailure::Refused { status: status.as_u16(), error });
        }
        let is_bearer = text("token_type").is_none_or(|kind| kind.eq_ignore_ascii_case("bearer"));
        // Some servers write it as a string.
        let life =
            reply.get("expires_in").and_then(|life| life.as_i64().or_else(|| life.as_str()?.parse().ok()));
        Ok(IssuedTokens {
            access_token: text("access_token").filter(|_| is_bearer).map(str::to_owned),
            life: life.map(|secs| SignedDuration::from_secs(secs.clamp(1, MAX_LIFE_SECS))),
            refresh_token: text("refresh_token").map(str::to_owned),
            id_token: text("id_token").map(str::to_owned),
        })
    }

    fn authenticated(
        &self,
        http: &reqwest::Client,
        endpoint: &TokenUrl,
        grant: &[(&str, &str)],
        now: Timestamp,
    ) -> Result<reqwest::RequestBuilder, TokenFailure> {
        let request = http.post(endpoint.url.clone()).header(header::ACCEPT, "application/json");
        let request = request.headers(endpoint.headers.clone());
        let id = ("client_id", self.id.as_str());
        Ok(match &self.proof {
            ClientProof::Certificate => request.form(&[grant, &[id]].concat()),
            ClientProof::Secret(secret) if endpoint.secret_in_body => {
                request.form(&[grant, &[id, ("client_secret", secret.expose_secret())]].concat())
            }
            ClientProof::Secret(secret) => {
                let encode =
                    |text: &str| String::from_iter(url::form_urlencoded::byte_serialize(text.as_bytes()));
                request.basic_auth(encode(&self.id), Some(encode(secret.expose_secret()))).form(grant)
            }
            ClientProof::Key(signer) => {
                let assertion = signer.sign(&self.id, &endpoint.url, now)?;
                let proof = [id, ("client_assertion_type", ASSERTION_TYPE), ("client_assertion", &assertion)];
                request.form(&[grant, &proof].concat())
            }
        })
    }
}

impl AssertionSigner {
    fn load(config: &Config, settings: &ClientKeyConfig) -> Result<Self, StartError> {
        let path = config.path(&settings.key);
        let key =
            ClientKey::from_pem(&String::from_utf8_lossy(&http_client::pem(&path)?), settings.algorithm)
                .map_err(|error| StartError::file(&path, error))?;
        let mut header = vec![("typ", json!("JWT"))];
        header.extend(settings.kid.as_ref().map(|kid| ("kid", json!(kid))));
        if let Some(certificate) = &settings.certificate {
            // The first certificate is the key's own. Providers know it by one hash or the other (RFC 7515 sections
            // 4.1.7 and 4.1.8), which is only its name: the signature does not rest on SHA-1.
            if let Some(leaf) = http_client::certificates(&config.path(certificate))?.first() {
                header.push(("x5t", json!(base64url::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, leaf)))));
                header.push(("x5t#S256", json!(Digest::of(leaf))));
            }
        }
        Ok(Self { key, header, audience: settings.audience.clone() })
    }

    /// An assertion that works once, at one endpoint (RFC 7523 section 3).
    fn sign(&self, client_id: &str, endpoint: &Url, now: Timestamp) -> Result<String, TokenFailure> {
        let now = now.as_second();
        let claims = json!({
            "iss": client_id,
            "sub": client_id,
            "aud": self.audience.as_deref().unwrap_or(endpoint.as_str()),
            "jti": random::text::<16>(),
            "iat": now,
            "nbf": now,
            "exp": now + ASSERTION_LIFE_SECS,
        });
        let signed = self.key.sign_with(self.header.iter().cloned(), &claims);
        signed.map_err(|error| TokenFailure::NoAnswer(format!("`client_key` did not sign: {error}")))
    }
}
