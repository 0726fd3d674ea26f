//! The choices that are made when a sandbox starts.

use std::path::PathBuf;

use procura_service::clock::Clock;

/// How a sandbox is to be started.
#[derive(Clone)]
pub struct SandboxOptions {
    /// The gateway's port. The bank and the back office take the next two. With 0, each takes any free port.
    pub port: u16,
    /// The directory for the configuration, the keys and the bank's own file.
    pub data: PathBuf,
    /// A PostgreSQL URL. Without it, the store is a SQLite file in `data`.
    pub database: Option<String>,
    /// Whether the servers speak HTTPS, under a certificate authority that is made for them.
    pub tls: bool,
    /// A further root certificate to trust, for the documents that agents host and for issuers of credentials.
    pub trust_ca: Option<PathBuf>,
    /// The clock of the gateway and the bank. A test can give one that it moves.
    pub clock: Clock,
}
