//! Errors in OAuth's own form (RFC 6749 section 5.2). A description never quotes what was sent.

use http::StatusCode;
use jiff::SignedDuration;
use procura_rules::proof::ProofFault;
use procura_rules::{Code, Refusal};
use procura_store::{MayConflict, OneTimeValue, StoreError};
use serde_json::{Map, Value};

use crate::error::ServiceError;

/// An error of an OAuth endpoint. It has no `Debug`, because `members` may hold the secret id of a sign-in.
#[derive(Clone)]
pub struct OAuthError {
    /// The HTTP status to answer with.
    pub status: StatusCode,
    /// The value of `error`, such as `invalid_grant`.
    pub code: &'static str,
    /// The value of `error_description`.
    pub description: String,
    /// Further members of the body.
    pub members: Map<String, Value>,
    /// How long the client should wait before it tries again.
    pub retry_after: Option<SignedDuration>,
    /// Why an identity proof was refused, if that is the error.
    pub fault: Option<ProofFault>,
    /// Whether the request lost a race with another change, and should be decided again.
    is_conflict: bool,
    /// Whether the gateway could not do its part, so that the error says nothing about the request.
    pub(super) is_outage: bool,
}

impl OAuthError {
    pub(super) fn new(code: &'static str, description: impl Into<String>) -> Self {
        Self {
            status: StatusCode::BAD_REQUEST,
            code,
            description: printable(&description.into()),
            members: Map::new(),
            retry_after: None,
            fault: None,
            is_conflict: false,
            is_outage: false,
        }
    }

    /// The same error, with further members in its body.
    pub(super) fn with(self, members: Value) -> Self {
        Self { members: members.as_object().cloned().unwrap_or_default(), ..self }
    }

    pub(super) fn expired() -> Self {
        Self::new("expired_token", "The sign-in took too long. Start again.")
    }

    pub(super) fn too_many(description: &str, wait: SignedDuration) -> Self {
        Self {
            retry_after: Some(wait),
            is_outage: false,
            ..Self::unavailable(description).with_status(StatusCode::TOO_MANY_REQUESTS)
        }
    }

    /// The same error with another HTTP status.
    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// The error for a parameter that is missing, repeated or malformed.
    pub fn invalid_request(description: impl Into<String>) -> Self {
        Self::new("invalid_request", description)
    }

    pub(super) fn invalid_client(description: impl Into<String>) -> Self {
        Self::new("invalid_client", description).with_status(StatusCode::UNAUTHORIZED)
    }

    pub(super) fn invalid_grant(description: impl Into<String>) -> Self {
        Self::new("invalid_grant", description)
    }

    /// The error for a registration whose metadata cannot be read (RFC 7591 section 3.2.2).
    pub fn invalid_metadata(why: &str) -> Self {
        Self::new("invalid_client_metadata", format!("This is not the metadata of RFC 7591: {why}."))
    }

    /// The error for a token exchange whose proof is refused, which is `invalid_request` (RFC 8693 section 2.2.2).
    pub(super) fn refused_proof(fault: ProofFault) -> Self {
        Self { fault: Some(fault), ..Self::invalid_request(fault.to_string()) }
    }

    /// Clients throw their tokens away on `invalid_client` or `invalid_grant`, so an outage is neither.
    pub(super) fn unavailable(description: impl Into<String>) -> Self {
        Self {
            status: StatusCode::SERVICE_UNAVAILABLE,
            is_outage: true,
            ..Self::new("temporarily_unavailable", description)
        }
    }
}

impl From<StoreError> for OAuthError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Conflict | StoreError::Stale => Self {
                is_conflict: true,
                ..Self::unavailable("Other requests keep changing this sign-in. Try again.")
            },
            StoreError::Replayed(OneTimeValue::ClientAssertion) => {
                Self::invalid_client("The client_assertion has been used before.")
            }
            // RFC 9449 section 11.1.
            StoreError::Replayed(_) => {
                Self::new("invalid_dpop_proof", "The DPoP proof has been used before.")
            }
            error => ServiceError::from(error).into(),
        }
    }
}

impl MayConflict for OAuthError {
    fn is_conflict(&self) -> bool {
        self.is_conflict
    }
}

impl From<ServiceError> for OAuthError {
    fn from(error: ServiceError) -> Self {
        tracing::error!(%error, "an OAuth request was refused");
        Self::unavailable("The gateway cannot do this just now. Try again in a few seconds.")
    }
}

impl From<Refusal> for OAuthError {
    fn from(refusal: Refusal) -> Self {
        let status = StatusCode::from_u16(refusal.http_status()).unwrap_or(StatusCode::BAD_REQUEST);
        match refusal.code() {
            Code::InvalidDpopProof => Self::new("invalid_dpop_proof", refusal.description()),
            Code::RateLimited => {
                let wait = refusal.wait_secs().map_or(1, i64::from);
                Self::too_many(refusal.description(), SignedDuration::from_secs(wait))
            }
            Code::BankUnavailable | Code::Unavailable => Self::unavailable(refusal.description()),
            _ => Self::invalid_request(refusal.description()).with_status(status),
        }
    }
}

/// The text in only those characters that an `error_description` may have (RFC 6749 section 5.2, RFC 6750 section 3).
pub fn printable(text: &str) -> String {
    text.replace(['"', '\\'], "'").replace(|c| !matches!(c, ' '..='~'), "?")
}
