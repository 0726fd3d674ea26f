//! The choices that are made when a sandbox starts.

use std::path::PathBuf;

use procura_service::clock::Clock;

#[derive(Clone)]
pub struct SandboxOptions {
    /// The gateway's. The bank and the back office take the next two. With 0, each takes any that is free.
    pub port: u16,
    pub data: PathBuf,
    /// A PostgreSQL URL. Without it, the store is a SQLite file in `data`.
    pub database: Option<String>,
    pub tls: bool,
    /// A further root for the documents that agents host, and for issuers of credentials.
    pub trust_ca: Option<PathBuf>,
    pub clock: Clock,
}
