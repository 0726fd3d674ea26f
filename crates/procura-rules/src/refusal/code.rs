//! The table of refusal codes. Each row has the code, its HTTP status, and the reason that customers are shown.

use serde::{Deserialize, Serialize};

macro_rules! codes {
    ($($variant:ident = $wire:literal, $status:literal, $plain:literal;)*) => {
        /// The stable code of a refusal, which an agent gets as `error`. Each variant is described in the words that
        /// the customer is shown.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Code {
            $(#[doc = $plain] #[serde(rename = $wire)] $variant,)*
        }

        impl Code {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The code as it is sent, such as `over_limit`.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $wire,)* }
            }

            /// The HTTP status that goes with this code.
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
    InvalidDpopProof = "invalid_dpop_proof", 401, "The agent could not prove that the access was its own.";
    InvalidSignature = "invalid_signature", 403, "The agent did not sign its request as the bank requires.";
    InvalidSession = "invalid_session", 400, "The agent could not prove who it is.";
    SessionEnded = "session_ended", 400, "The agent mixed up two customers.";
    VersionUnsupported = "version_unsupported", 400, "The agent is out of date.";
    AgentNotAllowed = "agent_not_allowed", 403, "The bank does not let this agent do that.";
    UnknownAction = "unknown_action", 404, "The bank does not offer that.";
    InsufficientScope = "insufficient_scope", 403, "You have not allowed that.";
    InvalidArguments = "invalid_arguments", 400, "The details were not valid.";
    InvalidAmount = "invalid_amount", 400, "The amount was not valid.";
    AccountNotGranted = "account_not_granted", 403, "You have not shared that account.";
    NotFound = "not_found", 404, "It named something that is not yours, or does not exist.";
    CustomerInactive = "customer_inactive", 403, "The bank has put a hold on your profile.";
    CustomerSignInRequired = "customer_sign_in_required", 403, "It needs you to sign in again.";
    IdempotencyKeyReused = "idempotency_key_reused", 409, "It tried to change an earlier request.";
    OverLimit = "over_limit", 403, "It was over a spending limit.";
    TooManyWaiting = "too_many_waiting", 403, "Too many of its requests were already waiting for you.";
    ProofRequired = "proof_required", 401, "It needs you to prove who you are.";
    IdempotencyKeyRequired = "idempotency_key_required", 400, "The request was not complete.";
    IntentRequired = "intent_required", 403, "The agent was told to sign it.";
    InvalidIntent = "invalid_intent", 403, "The agent's signature was not sound.";
    CustomerApprovalRequired = "customer_approval_required", 403, "It needs your approval.";
    FileRequired = "file_required", 403, "It needs you to choose a file.";
    ApprovalRequired = "approval_required", 403, "The agent was told to ask you.";
    ApprovalDeclined = "approval_declined", 403, "It was not approved.";
    OperationExpired = "operation_expired", 409, "It was not approved in time.";
    OperationCancelled = "operation_cancelled", 409, "It was cancelled.";
    AlreadySent = "already_sent", 409, "It had already gone to the bank.";
    OperationForgotten = "operation_forgotten", 409, "It may have been done. Check your statement.";
    ConversationNotFound = "conversation_not_found", 404, "It named a conversation that is not its own.";
    ConversationClosed = "conversation_closed", 409, "The conversation was closed.";
    DirectConversationOpen = "direct_conversation_open", 409, "You were talking with the bank yourself.";
    RequestIdConflict = "request_id_conflict", 409, "It tried to change an earlier message.";
    InvalidCursor = "invalid_cursor", 400, "It had lost its place in a conversation.";
    CursorExpired = "cursor_expired", 410, "It asked for messages that are no longer kept.";
    ReadOnly = "read_only", 503, "The bank had paused all changes through agents.";
    BankRefused = "bank_refused", 422, "The bank refused it.";
    BankUnavailable = "bank_unavailable", 502, "The bank's systems did not answer.";
    Unavailable = "unavailable", 503, "The service was not available.";
}
