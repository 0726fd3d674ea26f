//! Refusals. Each has a stable code, and says what happened and what to do next.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{OperationId, Scopes};

macro_rules! codes {
    ($($variant:ident = $wire:literal, $status:literal, $plain:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Code {
            $(#[serde(rename = $wire)] $variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $wire,)* }
            }

            pub fn http_status(self) -> u16 {
                match self { $(Self::$variant => $status,)* }
            }

            /// The reason, as the customer's pages give it.
            pub fn plainly(self) -> &'static str {
                match self { $(Self::$variant => $plain,)* }
            }
        }
    };
}

codes! {
    InvalidRequest = "invalid_request", 400, "The request could not be read.";
    TooLarge = "request_too_large", 413, "The request was too large.";
    RateLimited = "rate_limited", 429, "The agent asked too often.";
    SignInRequired = "sign_in_required", 401, "The agent was not signed in.";
    InvalidToken = "invalid_token", 401, "The agent's access had ended.";
    AgentNotAllowed = "agent_not_allowed", 403, "The bank does not let this agent do that.";
    UnknownAction = "unknown_action", 404, "The bank does not offer that.";
    InsufficientScope = "insufficient_scope", 403, "You have not allowed that.";
    InvalidArguments = "invalid_arguments", 400, "The details were not valid.";
    InvalidAmount = "invalid_amount", 400, "The amount was not valid.";
    AccountNotGranted = "account_not_granted", 403, "You have not shared that account.";
    NotFound = "not_found", 404, "It named something that is not yours, or does not exist.";
    CustomerInactive = "customer_inactive", 403, "The bank has put a hold on your profile.";
    IdempotencyKeyReused = "idempotency_key_reused", 409, "It tried to change an earlier request.";
    OverLimit = "over_limit", 403, "It was over a spending limit.";
    TooManyWaiting = "too_many_waiting", 403, "Too many of its requests were already waiting for you.";
    CustomerApprovalRequired = "customer_approval_required", 403, "It needs your approval.";
    ApprovalDeclined = "approval_declined", 403, "You declined it.";
    OperationExpired = "operation_expired", 409, "It was not approved in time.";
    OperationCancelled = "operation_cancelled", 409, "It was cancelled.";
    BankRefused = "bank_refused", 422, "The bank refused it.";
    BankUnavailable = "bank_unavailable", 502, "The bank's systems did not answer.";
    Unavailable = "unavailable", 503, "The service was not available.";
}

/// What an agent needs in order to send its customer to sign.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ApprovalRequest {
    pub operation_id: OperationId,
    pub revision: String,
    pub summary: String,
    pub terms: Map<String, Value>,
    pub expires_at: Timestamp,
    pub url: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {description}", code.as_str())]
pub struct Refusal {
    code: Code,
    description: String,
    detail: Option<Box<Detail>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Detail {
    Approval(ApprovalRequest),
    Operation(OperationId),
    Scopes(Scopes),
}

impl Refusal {
    /// `description` reaches the agent and the record, so it never quotes what the agent sent.
    pub fn new(code: Code, description: impl Into<String>) -> Self {
        Self { code, description: description.into(), detail: None }
    }

    pub fn invalid_request(description: impl Into<String>) -> Self {
        Self::new(Code::InvalidRequest, description)
    }

    pub fn sign_in_required() -> Self {
        Self::new(Code::SignInRequired, "This needs the customer to sign in. Start the OAuth sign-in.")
    }

    pub fn unavailable() -> Self {
        let text = "The gateway cannot take calls just now. Repeat the same call in a few seconds; \
                    a repeat never pays twice.";
        Self::new(Code::Unavailable, text)
    }

    pub(crate) fn bank_unavailable() -> Self {
        let text = "The bank's systems did not answer, and this call changed nothing. Repeat it in a minute.";
        Self::new(Code::BankUnavailable, text)
    }

    pub(crate) fn approval_required(approval: ApprovalRequest) -> Self {
        let text = "Nothing has been done yet. Show the customer the summary, and give them the link to approve \
                    it at the bank; only they can. The bank acts as soon as they do. Then call get_operation \
                    with the operation_id, or repeat this call unchanged, to learn the outcome.";
        Self::new(Code::CustomerApprovalRequired, text).with(Detail::Approval(approval))
    }

    pub(crate) fn about(self, operation: &OperationId) -> Self {
        self.with(Detail::Operation(operation.clone()))
    }

    pub(crate) fn wanting(self, scopes: Scopes) -> Self {
        self.with(Detail::Scopes(scopes))
    }

    fn with(self, detail: Detail) -> Self {
        Self { detail: Some(Box::new(detail)), ..self }
    }

    pub fn code(&self) -> Code {
        self.code
    }

    pub fn description(&self) -> &str {
        &self.description
    }

    pub fn http_status(&self) -> u16 {
        self.code.http_status()
    }

    pub fn approval(&self) -> Option<&ApprovalRequest> {
        match self.detail.as_deref() {
            Some(Detail::Approval(approval)) => Some(approval),
            _ => None,
        }
    }

    /// The scopes to ask for at the next sign-in: the missing one, and those already held.
    pub fn wanted_scopes(&self) -> Option<&Scopes> {
        match self.detail.as_deref() {
            Some(Detail::Scopes(scopes)) => Some(scopes),
            _ => None,
        }
    }

    /// The refusal as prose, for a model.
    pub fn text(&self) -> String {
        match self.approval() {
            Some(ApprovalRequest { operation_id, summary, url, .. }) => {
                format!("{self}\nSummary: {summary}\nLink: {url}\noperation_id: {operation_id}")
            }
            None => self.to_string(),
        }
    }

    pub fn body(&self) -> Map<String, Value> {
        let mut body = Map::new();
        let mut put = |name: &str, value: Value| body.insert(name.to_owned(), value);
        put("error", self.code.as_str().into());
        match self.detail.as_deref() {
            Some(Detail::Approval(approval)) => {
                let references = [json!({ "type": "web", "url": approval.url })];
                put("approval", json!(approval));
                put("alternative", json!({ "instructions": self.description, "references": references }))
            }
            Some(Detail::Operation(operation)) => {
                put("operation_id", operation.as_str().into());
                put("error_description", self.description.as_str().into())
            }
            Some(Detail::Scopes(_)) | None => put("error_description", self.description.as_str().into()),
        };
        body
    }

    /// The JSON Schema of [`Self::body`].
    pub fn schema() -> Value {
        let text = json!({ "type": "string" });
        json!({
            "type": "object",
            "required": ["error"],
            "properties": {
                "error": text,
                "error_description": text,
                "operation_id": text,
                "approval": ApprovalRequest::schema(),
                "alternative": {
                    "type": "object",
                    "properties": { "instructions": text, "references": { "type": "array", "items": { "type": "object" } } },
                },
            },
        })
    }
}

impl ApprovalRequest {
    pub(crate) fn schema() -> Value {
        let text = json!({ "type": "string" });
        json!({
            "type": "object",
            "required": ["operation_id", "revision", "summary", "terms", "expires_at", "url"],
            "properties": {
                "operation_id": text, "revision": text, "summary": text,
                "terms": { "type": "object" }, "expires_at": text, "url": text,
            },
        })
    }
}
