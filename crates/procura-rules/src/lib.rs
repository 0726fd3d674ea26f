//! Procura's rules, each stated once: money, the catalog, grants, operations, records, and the
//! decision on a call.
//!
//! Nothing here does I/O or reads a clock. A check returns the value that the next step needs, and
//! only this crate can make those values, so the gateway cannot skip one. Start at [`decide`].

pub mod agent;
pub mod app_key;
pub mod bank;
pub mod catalog;
pub mod consent;
mod decide;
pub mod dispute;
pub mod grant;
mod ids;
pub mod intent;
pub mod limits;
pub mod mandate;
pub mod money;
pub mod operation;
pub mod passkey;
pub mod proof;
pub mod record;
mod refusal;
pub mod regulation_e;
pub mod retention;
pub mod session;
pub mod sign_in;
pub mod source;
pub mod staff;
pub mod text;
pub mod token;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::SignedDuration;
use procura_formats::jose::KeySet;
use procura_formats::seal::SealKey;
use procura_formats::webauthn::RelyingParty;

pub use crate::catalog::{Catalog, Effect, ScopeInfo, Tool};
pub use crate::decide::{
    Answer, Asking, Call, Caller, Channel, Cleared, Decision, LookupResults, Lookups, MandateQuery,
    OperationQuery, PresentedToken, WriteDecision, WriteHistory, WriteRequest, decide, draft_mandate,
    feedback,
};
pub use crate::ids::{
    AccountId, ClientId, CustomerId, DisputeId, FamilyId, GrantId, Name, OperationId, PackageId, Scope,
    Scopes,
};
pub use crate::refusal::{ApprovalRequest, Code, Refusal, WantedProof};

/// What the bank has laid down for every call, at one moment.
#[derive(Clone, Debug)]
pub struct Rules {
    pub catalog: Arc<Catalog>,
    pub agents: agent::AgentPolicy,
    pub register: agent::AgentRegistry,
    /// Whose statements tie a domain to a company, by their `iss`.
    pub operator_issuers: BTreeMap<String, KeySet>,
    pub limits: limits::LimitsPolicy,
    /// The gateway's public origin, with no trailing slash.
    pub origin: String,
    /// Whether every access token must be bound to a key.
    pub requires_dpop: bool,
    pub relying_party: RelyingParty,
    /// The longest that a request to the bank's API may take.
    pub bank_timeout: SignedDuration,
    /// Whose credentials count as proof of a person.
    pub issuers: BTreeMap<Name, proof::CredentialIssuer>,
    /// Seals what an agent must not forge or a record must not show: paging cursors, and credentials.
    pub seal: SealKey,
}

/// The same cases on every run, and no file of failures.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
