//! One PostgreSQL server of the harness's own: the primary, or a standby that follows it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use procura_harness::RawConnection;
use procura_harness::paths::POSTGRES_SCRIPT;
use tokio::process::Command;

use super::run_checked;
use crate::wait::wait_until;

/// A server, by the folder in which `scripts/postgres` keeps it.
#[derive(Clone)]
pub(crate) struct PostgresServer {
    pub(crate) directory: PathBuf,
}

impl PostgresServer {
    fn script(&self, verb: &str) -> Command {
        let mut command = Command::new(POSTGRES_SCRIPT);
        command.arg(verb).arg(&self.directory);
        command
    }

    pub(crate) async fn start(&self) -> Result<()> {
        run_checked(&mut self.script("start")).await
    }

    /// Starts this server as a copy of the one in `primary`, and waits until it receives that one's changes.
    pub(crate) async fn start_as_standby(&self, primary: &Path) -> Result<()> {
        run_checked(self.script("standby").arg(primary)).await?;
        self.wait_for("the standby followed", "SELECT 1 FROM pg_stat_wal_receiver WHERE status = 'streaming'")
            .await
    }

    pub(crate) async fn promote(&self) -> Result<()> {
        run_checked(&mut self.script("promote")).await
    }

    pub(crate) async fn crash(&self) -> Result<()> {
        run_checked(&mut self.script("stop")).await
    }

    /// The URL of the server itself, with no relay before it.
    pub(crate) fn url(&self) -> Result<url::Url> {
        Ok(std::fs::read_to_string(self.directory.join("url"))?.trim().parse()?)
    }

    pub(crate) fn port(&self) -> Result<u16> {
        self.url()?.port().context("the server has no port")
    }

    pub(crate) async fn connect(&self) -> Result<RawConnection> {
        RawConnection::open(&procura_store::Database::Postgres(self.url()?.into())).await
    }

    /// Changes a setting of the running server.
    pub(crate) async fn set(&self, name: &str, value: &str) -> Result<()> {
        let mut connection = self.connect().await?;
        connection.sql(&format!("ALTER SYSTEM SET {name} = '{value}'")).await?;
        connection.sql("SELECT pg_reload_conf()").await.map(drop)
    }

    /// Waits until the query returns a row.
    pub(crate) async fn wait_for(&self, what: &str, query: &str) -> Result<()> {
        let connection = tokio::sync::Mutex::new(self.connect().await?);
        wait_until(what, async || Ok(!connection.lock().await.sql(query).await?.is_empty())).await
    }
}
