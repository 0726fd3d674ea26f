//! A small bank, and the agent and customer that use it.

pub mod authenticator;
pub mod bank;
pub mod login;
#[cfg(test)]
mod test_server;

/// Where the sandbox's servers read the time.
pub type Clock = std::sync::Arc<dyn Fn() -> jiff::Timestamp + Send + Sync>;
