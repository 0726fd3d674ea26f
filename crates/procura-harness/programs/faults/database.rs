//! The store's server and its disk, as far as the harness starts, breaks and mends them.

mod failover;
mod postgres_server;

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use procura_harness::{RawConnection, Relay};
use tokio::process::Command;

pub(crate) use self::failover::Replica;
use self::postgres_server::PostgresServer;
use crate::wait::{lock, sleep_millis, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum StoreKind {
    Sqlite,
    Postgres,
}

pub(crate) struct TestDatabase {
    pub(crate) kind: StoreKind,
    directory: PathBuf,
    /// Whether the directory is a small file system of its own, which the harness can fill.
    is_small: bool,
    /// The network between the nodes and PostgreSQL. SQLite has none.
    relay: Option<Relay>,
    /// Every PostgreSQL server that has been made, and may be running.
    servers: Mutex<Vec<PostgresServer>>,
    primary: Mutex<PostgresServer>,
}

pub(crate) async fn run_checked(command: &mut Command) -> Result<()> {
    let output = command.output().await.with_context(|| format!("{command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

impl TestDatabase {
    /// Each of PostgreSQL's replies reaches the nodes `delay` late.
    pub(crate) async fn create(
        kind: StoreKind,
        within: &Path,
        is_small: bool,
        delay: Duration,
    ) -> Result<Self> {
        let directory = within.join("store");
        std::fs::create_dir(&directory)?;
        // PostgreSQL may run as another user.
        std::fs::set_permissions(within, PermissionsExt::from_mode(0o711))?;
        if is_small {
            run_checked(
                Command::new("mount").args(["-t", "tmpfs", "-o", "size=256m", "none"]).arg(&directory),
            )
            .await?;
        }
        let primary = PostgresServer { directory: directory.clone() };
        let mut servers = Vec::new();
        let mut relay = None;
        if kind == StoreKind::Postgres {
            primary.start().await?;
            relay = Some(Relay::start(primary.port()?, delay)?);
            servers.push(primary.clone());
        }
        Ok(Self { kind, directory, is_small, relay, servers: servers.into(), primary: primary.into() })
    }

    /// The PostgreSQL server that the nodes use.
    pub(crate) fn primary(&self) -> PostgresServer {
        lock(&self.primary).clone()
    }

    fn relay(&self) -> Result<&Relay> {
        self.relay.as_ref().context("the store is not on PostgreSQL")
    }

    pub(crate) fn sqlite_file(&self) -> PathBuf {
        self.directory.join("procura.db")
    }

    /// The URL that the nodes use, which leads through the relay. It names a root certificate, so the gateway insists on
    /// TLS and checks the server's name.
    pub(crate) fn postgres_url(&self) -> Result<String> {
        let mut url = self.primary().url()?;
        url.set_port(Some(self.relay()?.port)).ok().context("the URL takes no port")?;
        Ok(format!("{url}?sslrootcert={}", self.directory.join("ca.pem").display()))
    }

    pub(crate) async fn close(&self) -> Result<()> {
        let servers = std::mem::take(&mut *lock(&self.servers));
        let stopped = futures_util::future::join_all(servers.iter().map(PostgresServer::crash)).await;
        stopped.into_iter().collect::<Result<()>>()?;
        if self.is_small {
            run_checked(Command::new("umount").arg("--lazy").arg(&self.directory)).await
        } else {
            Ok(())
        }
    }

    pub(crate) fn address(&self) -> Result<procura_store::Database> {
        Ok(match self.kind {
            StoreKind::Sqlite => procura_store::Database::Sqlite(self.sqlite_file()),
            StoreKind::Postgres => procura_store::Database::Postgres(self.postgres_url()?),
        })
    }

    /// A connection of the harness's own, which has no delay.
    pub(crate) async fn connect(&self) -> Result<RawConnection> {
        match self.kind {
            StoreKind::Sqlite => RawConnection::open(&self.address()?).await,
            StoreKind::Postgres => self.primary().connect().await,
        }
    }

    /// Ends the connection of a transaction that has written records and not committed. Nothing of it stays.
    ///
    /// A node sends its writes and its commit together, which leaves no time to aim. So a lock holds up the last of
    /// those writes, which is to `commit_marks`.
    pub(crate) async fn cut_before_commit(&self) -> Result<()> {
        wait_until("a transaction was caught", async || {
            let mut holder = self.connect().await?;
            holder.sql("BEGIN; LOCK TABLE commit_marks IN SHARE MODE").await?;
            sleep_millis(50).await;
            self.cut("wait_event = 'relation'").await
        })
        .await
    }

    /// Makes commits wait for a standby that does not exist, and ends the connection of one that has written records.
    /// That commit is on disk, but its node never learns so.
    pub(crate) async fn cut_after_commit(&self) -> Result<()> {
        self.primary().set("synchronous_standby_names", "nobody").await?;
        let cut = wait_until("a commit was caught", async || self.cut("wait_event = 'SyncRep'").await).await;
        self.primary().set("synchronous_standby_names", "").await.and(cut)
    }

    /// Ends the connections that meet the condition, and returns whether any had written records. A heartbeat has not.
    async fn cut(&self, condition: &str) -> Result<bool> {
        let sql = format!(
            "SELECT pid IN (SELECT pid FROM pg_locks WHERE relation = to_regclass('records') \
                            AND mode = 'RowExclusiveLock'), pg_terminate_backend(pid) \
             FROM pg_stat_activity WHERE backend_type = 'client backend' AND {condition}"
        );
        Ok(self.connect().await?.sql(&sql).await?.iter().any(|has_records| has_records == "t"))
    }

    /// The process that is in a write transaction, which holds byte 120 of SQLite's shared memory.
    pub(crate) fn sqlite_writer(&self) -> Result<Option<u32>> {
        let wanted = format!(":{} 120 ", std::fs::metadata(self.directory.join("procura.db-shm"))?.ino());
        let locks = std::fs::read_to_string("/proc/locks")?;
        let held = locks.lines().find(|line| line.contains(" WRITE ") && line.contains(&wanted));
        Ok(held.and_then(|line| line.split_whitespace().nth(4)?.parse().ok()))
    }

    /// Takes all the room that is left, and can be called again as more comes free.
    pub(crate) fn fill_disk(&self) -> Result<()> {
        ensure!(self.is_small, "only a disk of the harness's own is filled");
        let mut ballast =
            std::fs::File::options().create(true).append(true).open(self.directory.join("ballast"))?;
        match std::io::copy(&mut std::io::repeat(0), &mut ballast) {
            Err(error) if error.kind() != std::io::ErrorKind::StorageFull => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// How many records PostgreSQL has committed. `None` on SQLite, and if the server has stopped.
    pub(crate) async fn count_records_on_server(&self) -> Option<usize> {
        self.relay.as_ref()?;
        self.connect().await.ok()?.sql("SELECT COUNT(*) FROM records").await.ok()?.concat().parse().ok()
    }

    /// PostgreSQL stops when it cannot write its log, so whoever frees the disk starts it again.
    pub(crate) async fn free_disk(&self) -> Result<()> {
        std::fs::remove_file(self.directory.join("ballast"))?;
        if self.kind == StoreKind::Postgres && self.connect().await.is_err() {
            drop(self.primary().crash().await);
            self.primary().start().await?;
        }
        Ok(())
    }
}
