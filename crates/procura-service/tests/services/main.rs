//! The services on their own, with no HTTP gateway: a SQLite store and keys in a temporary directory, a clock that
//! moves only when a test moves it, and a bank of a few lines.

#![allow(
    clippy::unwrap_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    reason = "a test fails by panicking"
)]

mod bank;
mod calls;
mod errors;
mod fixture;
mod guesses;
mod oauth;
mod retention;
mod sessions;
mod start;
