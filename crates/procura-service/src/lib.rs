//! What Procura does, apart from how it is reached. The HTTP gateway and the command line both call these services.
//!
//! Each service is a struct that holds just what it needs, and [`wiring`] puts them together. Only services open
//! transactions. They know nothing of HTTP requests or pages, and leave every rule to `procura-rules`.
//!
//! To follow an agent's call, start at [`authentication`], and go on to [`calls`] and [`operations`].

#![warn(missing_docs)]

pub mod agents;
pub mod applications;
pub mod audit;
pub mod authentication;
pub mod backup;
mod bank;
pub mod calls;
pub mod clock;
pub mod config;
mod conversations;
pub mod customer_keys;
pub mod customer_tokens;
pub mod customers;
pub mod disputes;
pub mod erasure;
pub mod error;
mod fetch;
pub mod grants;
pub mod guesses;
pub mod health;
pub mod holds;
pub mod http_client;
pub mod jobs;
pub mod keys;
pub mod limits;
pub mod live_check;
pub mod log_watcher;
pub mod mandates;
pub mod metrics;
mod notices;
pub mod oauth;
pub mod oidc;
pub mod operations;
mod own_actions;
pub mod packages;
pub mod params;
pub mod proofs;
pub mod records;
pub mod request_context;
pub mod restore;
mod retry;
pub mod secret;
pub mod sessions;
pub mod staff;
pub mod telemetry;
mod token_client;
pub mod urls;
mod waiting;
mod webhooks;
pub mod widenings;
pub mod wiring;
