//! A make-believe bank with its login, and an agent, a browser, a passkey and a wallet that use it. `procura sandbox`,
//! `procura demo` and the tests run on these.
//!
//! The gateway has no sandbox mode. A [`Sandbox`] writes an ordinary configuration, and serves the bank that it names.

#![warn(missing_docs)]

pub mod agent;
mod app;
mod assistant;
pub mod authenticator;
mod back_office;
pub mod bank;
pub mod browser;
pub mod demo;
mod files;
pub mod history;
mod login;
mod options;
mod page;
pub mod personal;
pub mod presets;
mod report;
mod servers;
mod start_page;
#[cfg(test)]
mod test_server;
pub mod wallet;

pub use crate::options::SandboxOptions;
pub use crate::servers::Sandbox;
