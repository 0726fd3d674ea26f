//! Errors in OAuth's own form (RFC 6749 section 5.2). A description never quotes what was sent.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use procura_rules::Refusal;
use procura_store::StoreError;
use serde_json::json;

#[derive(Debug)]
pub(crate) struct OAuthError {
    pub(crate) status: StatusCode,
    pub(crate) code: &'static str,
    pub(crate) description: String,
}

impl OAuthError {
    pub(super) fn new(code: &'static str, description: impl Into<String>) -> Self {
        Self { status: StatusCode::BAD_REQUEST, code, description: description.into() }
    }

    pub(super) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub(super) fn invalid_request(description: impl Into<String>) -> Self {
        Self::new("invalid_request", description)
    }

    pub(super) fn invalid_client(description: impl Into<String>) -> Self {
        Self::new("invalid_client", description).with_status(StatusCode::UNAUTHORIZED)
    }

    pub(super) fn invalid_grant(description: impl Into<String>) -> Self {
        Self::new("invalid_grant", description)
    }

    /// Clients throw their tokens away on `invalid_client` or `invalid_grant`, so an outage is neither.
    pub(super) fn unavailable(description: impl Into<String>) -> Self {
        Self::new("temporarily_unavailable", description).with_status(StatusCode::SERVICE_UNAVAILABLE)
    }

    pub(super) fn wrong_method() -> Response {
        let error = Self::invalid_request("Use POST here.").with_status(StatusCode::METHOD_NOT_ALLOWED);
        ([(header::ALLOW, "POST")], error).into_response()
    }
}

impl From<StoreError> for OAuthError {
    fn from(error: StoreError) -> Self {
        tracing::error!(%error, "an OAuth request was refused");
        Self::unavailable("The gateway cannot do this just now. Try again in a few seconds.")
    }
}

impl From<Refusal> for OAuthError {
    fn from(refusal: Refusal) -> Self {
        let status = StatusCode::from_u16(refusal.http_status()).unwrap_or(StatusCode::BAD_REQUEST);
        Self::invalid_request(refusal.description()).with_status(status)
    }
}

impl IntoResponse for OAuthError {
    fn into_response(self) -> Response {
        let may_retry =
            matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        let body = Json(json!({ "error": self.code, "error_description": self.description }));
        (self.status, may_retry.then_some([(header::RETRY_AFTER, "5")]), body).into_response()
    }
}
