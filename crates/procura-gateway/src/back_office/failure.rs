//! What the back office answers when it does not do as asked.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use procura_rules::app_key::AppKeyError;
use procura_rules::operation::ApproveError;
use procura_store::StoreError;
use serde_json::json;

pub(super) struct Failure {
    status: StatusCode,
    code: &'static str,
    description: String,
}

impl Failure {
    pub(super) fn new(status: StatusCode, code: &'static str, description: impl ToString) -> Self {
        Self { status, code, description: description.to_string() }
    }

    pub(super) fn invalid(description: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", description)
    }

    pub(super) fn not_found(description: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", description)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        tracing::error!(%error, "a back-office request failed");
        let advice = "The store is unavailable, and a change may or may not have been made. Ask again.";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", advice)
    }
}

impl From<AppKeyError> for Failure {
    fn from(error: AppKeyError) -> Self {
        match error {
            AppKeyError::NotP256 => Self::invalid(error),
            AppKeyError::TooMany => Self::new(StatusCode::CONFLICT, "too_many_keys", error),
        }
    }
}

impl From<ApproveError> for Failure {
    fn from(error: ApproveError) -> Self {
        match error {
            ApproveError::NotWaiting => Self::new(
                StatusCode::CONFLICT,
                "not_waiting",
                "This operation no longer waits for the customer. Read it to see what became of it.",
            ),
            ApproveError::ReadOnly => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "read_only",
                "The gateway is read-only, so nothing can be approved.",
            ),
            ApproveError::NotProven => Self::new(
                StatusCode::CONFLICT,
                "proof_due",
                "The customer must first prove who they are. Send them to the operation's url.",
            ),
            ApproveError::NotSigned => Self::new(
                StatusCode::FORBIDDEN,
                "not_signed",
                "No key of this customer's signed the present revision. Read the operation, and have it signed again.",
            ),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "error": self.code, "error_description": self.description })))
            .into_response()
    }
}
