//! The token endpoint (OpenID Connect Core, section 3.1.3).

use std::sync::Arc;

use axum::extract::State;
use axum::extract::rejection::FormRejection;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::{Form, Json};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use procura_formats::{Digest, random};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Provider;

const LIFETIME_SECONDS: i64 = 300;

#[derive(Deserialize)]
pub(super) struct CodeExchange {
    grant_type: String,
    #[serde(default)]
    code: String,
    #[serde(default)]
    redirect_uri: String,
    #[serde(default)]
    code_verifier: String,
}

#[derive(Serialize)]
struct IssuedIdToken<'a> {
    iss: &'a str,
    sub: &'a str,
    aud: &'a str,
    iat: i64,
    exp: i64,
    auth_time: i64,
    acr: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    groups: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nonce: Option<&'a str>,
}

/// An error response of the token endpoint (RFC 6749, section 5.2).
struct TokenEndpointError {
    status: StatusCode,
    error: &'static str,
    description: &'static str,
}

pub(super) async fn exchange(
    State(provider): State<Arc<Provider>>,
    headers: HeaderMap,
    form: Result<Form<CodeExchange>, FormRejection>,
) -> Response {
    let answer = provider.authenticate(&headers).and_then(|()| {
        let Form(form) = form
            .map_err(|_| TokenEndpointError::bad("invalid_request", "Send a form, with each field once."))?;
        provider.redeem(&form)
    });
    ([(CACHE_CONTROL, "no-store")], answer.map(Json)).into_response()
}

impl Provider {
    fn authenticate(&self, headers: &HeaderMap) -> Result<(), TokenEndpointError> {
        match basic_credentials(headers) {
            Some((id, secret))
                if id == self.config.client_id
                    && Digest::of(&secret) == Digest::of(&self.config.client_secret) =>
            {
                Ok(())
            }
            _ => Err(TokenEndpointError {
                status: StatusCode::UNAUTHORIZED,
                error: "invalid_client",
                description: "Send the id and secret by HTTP Basic.",
            }),
        }
    }

    fn redeem(&self, form: &CodeExchange) -> Result<Value, TokenEndpointError> {
        if form.grant_type != "authorization_code" {
            return Err(TokenEndpointError::bad("unsupported_grant_type", "Use authorization_code."));
        }
        let now = self.clock.now();
        let sign_in = self.codes.take(&form.code, now);
        let sign_in = sign_in
            .ok_or(TokenEndpointError::bad("invalid_grant", "The code is unknown, used or expired."))?;
        // A code is redeemed only with the address that it was sent to (RFC 6749, section 4.1.3).
        if form.redirect_uri
            != *if sign_in.is_staff { &self.config.staff_redirect_uri } else { &self.config.redirect_uri }
        {
            return Err(TokenEndpointError::bad(
                "invalid_grant",
                "The redirect_uri is not the one that got the code.",
            ));
        }
        // PKCE: only the client that began the login knows the verifier (RFC 7636, section 4.6).
        if Digest::of(&form.code_verifier) != sign_in.code_challenge {
            return Err(TokenEndpointError::bad(
                "invalid_grant",
                "The code_verifier does not match the code_challenge.",
            ));
        }
        let claims = IssuedIdToken {
            iss: &self.config.issuer,
            sub: &sign_in.customer,
            aud: &self.config.client_id,
            iat: now.as_second(),
            exp: now.as_second() + LIFETIME_SECONDS,
            auth_time: sign_in.at.as_second(),
            acr: sign_in.acr,
            groups: sign_in.is_staff.then_some(sign_in.customer.as_str()).into_iter().collect(),
            nonce: sign_in.nonce.as_deref(),
        };
        let failed = TokenEndpointError {
            status: StatusCode::INTERNAL_SERVER_ERROR,
            error: "server_error",
            description: "The ID token was not signed.",
        };
        Ok(json!({
            "id_token": self.key.sign("JWT", &claims).map_err(|_| failed)?,
            // OAuth requires one. It opens nothing.
            "access_token": random::text::<32>(),
            "token_type": "Bearer",
            "expires_in": LIFETIME_SECONDS,
        }))
    }
}

/// RFC 6749, section 2.3.1: the id and the secret are each form-encoded before they are joined.
fn basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let encoded = headers.get(AUTHORIZATION)?.as_bytes().strip_prefix(b"Basic ")?;
    let pair = String::from_utf8(STANDARD.decode(encoded).ok()?).ok()?;
    let (id, secret) = pair.split_once(':')?;
    let decode =
        |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8().ok().map(String::from);
    Some((decode(id)?, decode(secret)?))
}

impl TokenEndpointError {
    fn bad(error: &'static str, description: &'static str) -> Self {
        Self { status: StatusCode::BAD_REQUEST, error, description }
    }
}

impl IntoResponse for TokenEndpointError {
    fn into_response(self) -> Response {
        let Self { status, error, description } = self;
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, r#"Basic realm="login""#));
        let body = json!({ "error": error, "error_description": description });
        (status, AppendHeaders(challenge), Json(body)).into_response()
    }
}
