//! The store's server and its disk, as far as the harness starts, breaks and mends them.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use procura_harness::RawConnection;
use procura_harness::paths::POSTGRES_SCRIPT;
use tokio::process::Command;

use crate::wait::wait_until;

const OF_NODES: &str =
    "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";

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
}

pub(crate) async fn run_checked(command: &mut Command) -> Result<()> {
    let output = command.output().await.with_context(|| format!("{command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

impl TestDatabase {
    pub(crate) async fn create(kind: StoreKind, within: &Path, is_small: bool) -> Result<Self> {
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
        let database = Self { kind, directory, is_small };
        database.start().await?;
        Ok(database)
    }

    pub(crate) fn sqlite_file(&self) -> PathBuf {
        self.directory.join("procura.db")
    }

    /// The server's URL. It names a root certificate, so the gateway insists on TLS and checks the server's name.
    pub(crate) fn postgres_url(&self) -> Result<String> {
        let url = std::fs::read_to_string(self.directory.join("url"))?;
        Ok(format!("{}?sslrootcert={}", url.trim(), self.directory.join("ca.pem").display()))
    }

    pub(crate) async fn start(&self) -> Result<()> {
        self.control("start").await
    }

    pub(crate) async fn crash(&self) -> Result<()> {
        self.control("stop").await
    }

    async fn control(&self, verb: &str) -> Result<()> {
        match self.kind {
            StoreKind::Sqlite => Ok(()),
            StoreKind::Postgres => {
                run_checked(Command::new(POSTGRES_SCRIPT).arg(verb).arg(&self.directory)).await
            }
        }
    }

    pub(crate) async fn close(&self) -> Result<()> {
        self.crash().await?;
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

    pub(crate) async fn connect(&self) -> Result<RawConnection> {
        RawConnection::open(&self.address()?).await
    }

    /// Ends the connection of a transaction that has written and not committed. Nothing of it stays.
    pub(crate) async fn cut_before_commit(&self) -> Result<()> {
        cut(self.connect().await?, "backend_xid IS NOT NULL").await
    }

    /// Makes commits wait for a standby that does not exist, and ends the connection of one that is waiting. That
    /// commit is on disk, but its node never learns so.
    pub(crate) async fn cut_after_commit(&self) -> Result<()> {
        let mut server = self.connect().await?;
        let mut wait_for = async |standby: &str| {
            for sql in [
                &format!("ALTER SYSTEM SET synchronous_standby_names = '{standby}'"),
                "SELECT pg_reload_conf()",
            ] {
                server.sql(sql).await?;
            }
            anyhow::Ok(())
        };
        wait_for("nobody").await?;
        let cut = cut(self.connect().await?, "wait_event = 'SyncRep'").await;
        wait_for("").await.and(cut)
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

    /// PostgreSQL stops when it cannot write its log, so whoever frees the disk starts it again.
    pub(crate) async fn free_disk(&self) -> Result<()> {
        std::fs::remove_file(self.directory.join("ballast"))?;
        if self.kind == StoreKind::Postgres && self.connect().await.is_err() {
            drop(self.crash().await);
            self.start().await?;
        }
        Ok(())
    }
}

async fn cut(server: RawConnection, condition: &str) -> Result<()> {
    let server = tokio::sync::Mutex::new(server);
    let sql = format!("SELECT pg_terminate_backend(pid) {OF_NODES} AND {condition} LIMIT 1");
    wait_until("a commit was caught", async || Ok(!server.lock().await.sql(&sql).await?.is_empty())).await
}
