//! A throw-away PostgreSQL server for the benchmark.

use std::process::Command;

use anyhow::{Result, ensure};
use procura_harness::RawConnection;
use procura_harness::paths::POSTGRES_SCRIPT;
use procura_store::Database;
use url::Url;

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

    /// Creates an empty database, and returns its URL.
    pub(crate) async fn new_database(&self) -> Result<Url> {
        let mut url: Url = std::fs::read_to_string(self.0.path().join("url"))?.trim().parse()?;
        let name = format!("bench_{}", fastrand::u64(..));
        let mut connection = RawConnection::open(&Database::Postgres(url.to_string())).await?;
        connection.sql(&format!("CREATE DATABASE {name}")).await?;
        url.set_path(&name);
        url.set_query(Some(&format!("sslrootcert={}", self.0.path().join("ca.pem").display())));
        Ok(url)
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
