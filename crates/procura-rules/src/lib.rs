//! Procura's rules, each stated once: money, the catalog, grants, operations, records, and the
//! decision on a call.
//!
//! Nothing here does I/O or reads a clock. A check returns the value that the next step needs, and
//! only this crate can make those values, so the gateway cannot skip one. Start at [`decide()`].
//!
//! # Layers
//!
//! A module uses only the layers above its own in this list, and the modules of one layer form no circle.
//!
//! 1. **Values**: `ids`, [`money`], [`text`], [`source`], `person`, `initiator`, `refusal`, [`limits`], and `outcome`,
//!    which has the states of an operation.
//! 2. **The catalog**: [`catalog`] has the actions that the bank offers, and how each maps to its API.
//! 3. **Grants**: who an [`agent`] is; the [`grant`] that a customer's [`consent`] makes, with its [`sign_in`]s,
//!    [`token`]s and [`session`]s, and the [`widening`] of a sign-in; the `customer`, and their [`passkey`]s and [`app_key`]s; the `channel` and the
//!    `arguments` of a call, with `normalize`, which brings them to one spelling; and `rules`, where [`Rules`] holds all of the bank's settings.
//! 4. **Evidence**: the `terms` that a customer signs, with their [`intent`] layers and identity [`proof`]s;
//!    [`dispute`]s and [`regulation_e`]; [`conversation`]s; what [`staff`] can do; the [`record`]s that tell of all these, and their
//!    [`retention`].
//! 5. **Operations**: work at the [`bank`], which is `cleared` only together with its record; the life of an
//!    [`operation`]; the standing [`mandate`]s that some operations make; and the [`application`]s of those who
//!    are not customers yet.
//! 6. **Decisions**: `decide` takes an agent's call through all of the above.
//!
//! The types of a private module are exported here, or by the module that callers use them with. So the terms of a
//! payment are [`operation::Terms`], and those of a mandate are [`mandate::MandateTerms`].

#![warn(missing_docs)]

pub mod agent;
pub mod app_key;
pub mod application;
mod arguments;
pub mod bank;
pub mod catalog;
mod channel;
mod cleared;
pub mod consent;
pub mod conversation;
mod customer;
mod decide;
pub mod dispute;
pub mod grant;
mod ids;
mod initiator;
pub mod intent;
pub mod limits;
pub mod mandate;
pub mod money;
pub mod narrowing;
mod normalize;
pub mod operation;
mod outcome;
pub mod passkey;
mod person;
pub mod proof;
pub mod record;
mod refusal;
pub mod regulation_e;
pub mod retention;
mod rules;
pub mod security_profile;
pub mod session;
pub mod sign_in;
pub mod source;
pub mod staff;
mod terms;
pub mod text;
pub mod token;
mod tool_set;
pub mod widening;

pub use crate::catalog::{Catalog, Effect, ScopeInfo, Tool};
pub use crate::channel::Channel;
pub use crate::cleared::Cleared;
pub use crate::decide::{
    AccessQuery, AccessRequestCall, Answer, ApplicationCall, ApplicationQuery, ApprovalPrompt, BankRead,
    Call, CallResult, Caller, Cancellation, CancellationDecision, ConversationCall, ConversationCounts,
    ConversationStep, Decision, Disconnection, LookupResults, Lookups, MandateQuery, OperationListing,
    OperationQuery, OperationRange, OperationWait, PresentedToken, TakenBack, WriteDecision, WriteHistory,
    WriteRequest, decide, decide_conversation, draft_mandate, feedback,
};
pub use crate::ids::{
    AccountId, ClientId, ConversationId, CustomerId, DisputeId, FamilyId, GrantId, Name, OperationId,
    PackageId, Scope, Scopes, StaffRequestId,
};
pub use crate::refusal::{ApprovalRequest, Code, Refusal, SIGN_IN_AGAIN_PATH, WantedProof};
pub use crate::rules::{ConversationPolicy, Rules};
pub use crate::tool_set::ToolSet;

/// The same cases on every run, and no file of failures.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
