//! Putting another copy of the database under the nodes: one that has every commit, or one that lags.

use anyhow::{Context, Result};

use super::postgres_server::PostgresServer;
use super::{StoreKind, TestDatabase};
use crate::wait::{lock, wait_until};

/// A copy of the database that can be made to lag, and then take its place.
pub(crate) enum Replica {
    /// A file beside SQLite's, which is written when the lag begins.
    Sqlite(String),
    Postgres(PostgresServer),
}

impl TestDatabase {
    async fn start_standby(&self) -> Result<PostgresServer> {
        let directory = tempfile::TempDir::with_prefix_in("standby-", &self.directory)?.keep();
        let standby = PostgresServer { directory };
        lock(&self.servers).push(standby.clone());
        standby.start_as_standby(&self.primary().directory).await?;
        Ok(standby)
    }

    /// Starts a standby, and returns once it has every commit and each new one waits for it. It also waits until no
    /// node that an earlier fault killed counts as running beside the `nodes` that are.
    pub(crate) async fn start_synchronous_standby(&self, nodes: usize) -> Result<PostgresServer> {
        let standby = self.start_standby().await?;
        let primary = self.primary();
        primary.set("synchronous_standby_names", "*").await?;
        let is_synchronous = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'";
        primary.wait_for("the standby was synchronous", is_synchronous).await?;
        let only_living_nodes = format!(
            "SELECT 1 FROM nodes WHERE seen_at > (SELECT MAX(seen_at) FROM nodes) - 5000 HAVING COUNT(*) = {nodes}"
        );
        primary.wait_for("only living nodes counted as running", &only_living_nodes).await?;
        self.wait_for_replay(&standby).await?;
        Ok(standby)
    }

    async fn wait_for_replay(&self, standby: &PostgresServer) -> Result<()> {
        let position = self.connect().await?.sql("SELECT pg_current_wal_flush_lsn()").await?.concat();
        let has_replayed = format!("SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{position}'");
        standby.wait_for("the standby caught up", &has_replayed).await
    }

    /// Crashes the primary and deletes its data. The nodes' address then leads to the standby, which takes no writes
    /// until it is promoted.
    pub(crate) async fn lose_primary(&self, standby: &PostgresServer) -> Result<()> {
        let lost = self.primary();
        lost.crash().await?;
        *lock(&self.primary) = standby.clone();
        self.relay()?.redirect(standby.port()?);
        lock(&self.servers).retain(|server| server.directory != lost.directory);
        Ok(std::fs::remove_dir_all(lost.directory.join("data"))?)
    }

    pub(crate) async fn start_replica(&self) -> Result<Replica> {
        Ok(match self.kind {
            StoreKind::Sqlite => {
                Replica::Sqlite(self.directory.join("copy.db").to_str().context("no path")?.to_owned())
            }
            StoreKind::Postgres => Replica::Postgres(self.start_standby().await?),
        })
    }

    /// Leaves the replica with every commit so far, and with none of those that come after this has returned.
    pub(crate) async fn cut_replication(&self, replica: &Replica) -> Result<()> {
        match replica {
            Replica::Sqlite(copy) => {
                self.connect().await?.sql(&format!("VACUUM INTO '{copy}'")).await.map(drop)
            }
            Replica::Postgres(standby) => {
                self.wait_for_replay(standby).await?;
                standby.set("primary_conninfo", "").await?;
                let is_cut = "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM pg_stat_wal_receiver)";
                standby.wait_for("the standby was cut off", is_cut).await
            }
        }
    }

    /// Puts the replica in the database's place. A standby has yet to be promoted. On SQLite, one transaction writes the
    /// copy's rows into the file that is in use.
    pub(crate) async fn switch_to(&self, replica: &Replica) -> Result<()> {
        let copy = match replica {
            Replica::Sqlite(copy) => copy,
            Replica::Postgres(standby) => return self.lose_primary(standby).await,
        };
        let mut connection = self.connect().await?;
        let tables = connection.sql("SELECT name FROM sqlite_schema WHERE type = 'table'").await?;
        connection.sql(&format!("PRAGMA foreign_keys = OFF; ATTACH '{copy}' AS old")).await?;
        let connection = tokio::sync::Mutex::new(connection);
        wait_until("the lock was had", async || {
            Ok(connection.lock().await.sql("BEGIN IMMEDIATE").await.is_ok())
        })
        .await?;
        let mut connection = connection.into_inner();
        for table in tables {
            let refill =
                format!("DELETE FROM main.{table}; INSERT INTO main.{table} SELECT * FROM old.{table}");
            connection.sql(&refill).await?;
        }
        connection.sql("COMMIT").await?;
        Ok(std::fs::remove_file(copy)?)
    }
}
