//! One behaviour suite, on SQLite and on PostgreSQL. Each test gets a whole gateway and bank, over
//! real sockets. The first modules are named after the promises that they hold the gateway to.

#![allow(
    clippy::unwrap_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    reason = "a test fails by panicking"
)]

/// Makes each named `async fn(Backend)` a test on both stores. One that is left out is dead code, and CI says so.
macro_rules! on_both_stores {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                super::$name(crate::world::Backend::Sqlite).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs PROCURA_TEST_POSTGRES; scripts/test starts a server and runs this"]
            async fn postgres() {
                super::$name(crate::world::Backend::Postgres).await;
            }
        }
    )*};
}

mod at_most_once;
mod checkable_by_a_stranger;
mod closed_on_failure;
mod inside_the_grant;
mod no_secrets_astray;
mod off_means_off;
mod recorded_first;
mod signed_by_the_customer;
mod two_actors;

mod activity;
mod agents;
mod api_replies;
mod api_requests;
mod applications;
mod back_office;
mod backup;
mod bad_input;
mod bank_api;
mod bank_app;
mod bank_text;
mod banking_preset;
mod batches;
mod catalog_changes;
mod change_access;
mod chatter;
mod cluster;
mod command_line;
mod consent;
mod conversations;
mod credential_sources;
mod customer_tokens;
mod dispute_cases;
mod dispute_queue;
mod edges;
mod errands;
mod far_database;
mod file_links;
mod findings;
mod forged_records;
mod forward_proxy;
mod going_back;
mod group_commit;
mod import;
mod import_files;
mod import_requests;
mod key_notices;
mod key_periods;
mod keys;
mod limits;
mod live_check;
mod log;
mod log_export;
mod login;
mod login_safety;
mod login_settings;
mod mandate_states;
mod mandates;
mod mcp;
mod mediated_sign_in;
mod migration;
mod monitoring;
mod mortgage_preset;
mod oauth_clients;
mod own_state;
mod ownership;
mod package;
mod passkeys;
mod payee_names;
mod payment_life;
mod personal_agent;
mod proofs;
mod recovery;
mod register;
mod regulation_e;
mod reload;
mod reload_network;
mod repeats;
mod reply_owners;
mod report_payment;
mod reports;
mod retention;
mod seal_rotation;
mod second_person;
mod sign_ins;
mod stored_formats;
mod tampering;
mod tokens;
mod trial;
mod untidy_bank;
mod web_bot_auth;
mod webhooks;

mod evidence;
mod failover;
mod host;
mod process;
mod staff;
mod staff_lists;
mod token_issuer;
mod widening;
mod witnesses;
mod world;
