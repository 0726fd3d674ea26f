//! A throw-away PostgreSQL server for the benchmark.

use std::process::Command;

use anyhow::{Result, ensure};
use procura_harness::paths::POSTGRES_SCRIPT;

use crate::server::Processes;

/// A server with default settings, and so with full flushes. Its folder is under `/var/tmp`, which is on a disk and
/// which the server's own user can reach.
pub(crate) struct PostgresServer(tempfile::TempDir);

impl PostgresServer {
    pub(crate) fn start() -> Result<Self> {
        let server = Self(tempfile::TempDir::with_prefix_in("procura-postgres-", "/var/tmp")?);
        ensure!(
            Command::new(POSTGRES_SCRIPT).arg("start").arg(server.0.path()).status()?.success(),
            "PostgreSQL did not start"
        );
        Ok(server)
    }

    pub(crate) fn url(&self) -> Result<String> {
        let url = std::fs::read_to_string(self.0.path().join("url"))?;
        Ok(format!("{}?sslrootcert={}", url.trim(), self.0.path().join("ca.pem").display()))
    }

    pub(crate) fn processes(&self) -> Result<Processes> {
        let file = std::fs::read_to_string(self.0.path().join("data/postmaster.pid"))?;
        Ok(Processes(file.lines().next().unwrap_or_default().parse()?))
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        drop(Command::new(POSTGRES_SCRIPT).arg("stop").arg(self.0.path()).status());
    }
}
