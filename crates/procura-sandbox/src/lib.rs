//! A small bank, and the agent and customer that use it.
//!
//! The gateway has no sandbox switch: [`Sandbox`] is a configuration file and a second server.

pub mod agent;
mod app;
pub mod authenticator;
mod back_office;
pub mod bank;
pub mod browser;
pub mod demo;
mod files;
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
