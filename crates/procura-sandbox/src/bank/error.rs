//! The bank's refusals: a status, and `{"code", "message"}`.

use std::{fmt, io};

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::MAX_BODY_BYTES;

/// A refusal by the sandbox bank, which is also its HTTP response.
#[derive(Clone, Debug)]
pub struct BankError {
    pub(super) status: StatusCode,
    code: &'static str,
    message: String,
}

impl BankError {
    pub(super) fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }

    pub(super) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message.to_string())
    }

    pub(super) fn not_found(what: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", format!("There is no such {what}."))
    }

    pub(super) fn unprocessable(code: &'static str, message: &str) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, code, message)
    }

    pub(super) fn not_saved(cause: &io::Error) -> Self {
        let message = format!("Nothing was changed, because the bank cannot write its file: {cause}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "not_saved", message)
    }

    pub(super) fn body(&self) -> Value {
        json!({ "code": self.code, "message": self.message })
    }
}

impl fmt::Display for BankError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for BankError {}

impl IntoResponse for BankError {
    fn into_response(self) -> Response {
        (self.status, Json(self.body())).into_response()
    }
}

/// Turns axum's plain-text refusal of a query, a body or a method into the bank's JSON form.
pub(super) async fn rewrite_rejection(response: Response) -> Response {
    let status = response.status();
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || !status.is_client_error() {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), MAX_BODY_BYTES).await.unwrap_or_default();
    let message =
        if text.is_empty() { status.to_string() } else { String::from_utf8_lossy(&text).into_owned() };
    BankError::new(status, "invalid_request", message).into_response()
}
