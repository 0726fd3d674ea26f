//! The faults, spread evenly over the payments. One that aims at a commit or a request waits until it has caught one.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use fastrand::Rng;

use crate::cluster::{Cluster, signal};
use crate::database::Kind;
use crate::history::History;
use crate::tap::Trouble;
use crate::{lock, pause, until};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Fault {
    KillNode,
    /// SIGSTOP, and SIGCONT a little later.
    FreezeNode,
    /// SQLite has no server, so there every node is killed at once.
    RestartDatabase,
    /// On SQLite, the node that is writing is killed.
    CutBeforeCommit,
    /// On SQLite, another process holds the write lock.
    CutAfterCommit,
    BankStalls,
    BankFails,
    BankDropsReply,
    BankDown,
    DiskFull,
}

pub(crate) struct Plan<'a> {
    pub(crate) seed: u64,
    pub(crate) faults: u32,
    pub(crate) payments: u32,
    pub(crate) only: &'a [Fault],
}

impl Plan<'_> {
    /// The load never pauses, and no node is restarted but those that were killed. So each wait for more payments
    /// shows that service has resumed by itself.
    pub(crate) async fn carry_out(&self, cluster: &Cluster, history: &Mutex<History>) -> Result<()> {
        let usual =
            Fault::value_variants().iter().filter(|fault| **fault != Fault::DiskFull).copied().collect();
        let menu: Vec<Fault> = if self.only.is_empty() { usual } else { self.only.to_vec() };
        let (mut rng, mut round, mut struck) =
            (Rng::with_seed(self.seed), Vec::new(), BTreeMap::<Fault, u32>::new());
        let http = cluster.sandbox.http()?.pool_max_idle_per_host(0).build()?;
        let share = self.payments.div_ceil(self.faults + 1) as usize;
        for turn in 0..=self.faults {
            let wanted =
                (share * (turn as usize + 1)).max(cluster.sandbox.bank.payments_made() + share.div_ceil(4));
            until("payments went on", async || Ok(cluster.sandbox.bank.payments_made() >= wanted)).await?;
            let checkpoint = http.get(format!("{}/log/checkpoint", cluster.sandbox.url)).send().await?;
            if checkpoint.status().is_success() {
                let note = checkpoint.text().await?;
                lock(history).checkpoints.push(note);
            }
            if turn == self.faults {
                break;
            }
            if round.is_empty() {
                round.clone_from(&menu);
                rng.shuffle(&mut round);
            }
            let fault = round.pop().context("there are no faults")?;
            fault
                .strike(cluster, history, &mut rng)
                .await
                .with_context(|| format!("in the fault {fault:?}"))?;
            *struck.entry(fault).or_default() += 1;
        }
        println!("{} faults: {struck:?}", self.faults);
        println!("{} requests were spoilt at the bank", cluster.tap.spoilt());
        Ok(())
    }
}

impl Fault {
    async fn strike(self, cluster: &Cluster, history: &Mutex<History>, rng: &mut Rng) -> Result<()> {
        let (database, victim) = (&cluster.database, rng.choice(cluster.pids()).context("no node is up")?);
        let outage = async |millis: u64| {
            let start = Instant::now();
            pause(millis).await;
            lock(history).outages.push(start..Instant::now());
        };
        match (self, database.kind) {
            (Self::KillNode, _) => cluster.kill(|pid| pid == victim).await?,
            (Self::FreezeNode, _) => {
                signal(victim, "STOP").await?;
                // Now and then for so long that the others take over its work.
                pause(if rng.u8(..5) == 0 { 9000 } else { rng.u64(100..1000) }).await;
                signal(victim, "CONT").await?;
            }
            (Self::RestartDatabase, Kind::Sqlite) => cluster.kill(|_| true).await?,
            (Self::RestartDatabase, Kind::Postgres) => {
                database.crash().await?;
                outage(rng.u64(600..1200)).await;
                database.start().await?;
            }
            (Self::CutBeforeCommit, Kind::Sqlite) => {
                until("a node was writing", async || {
                    let Some(writer) = database.sqlite_writer()? else { return Ok(false) };
                    cluster.kill(|pid| pid == writer).await.map(|()| true)
                })
                .await?;
            }
            (Self::CutBeforeCommit, Kind::Postgres) => database.cut_before_commit().await?,
            (Self::CutAfterCommit, Kind::Sqlite) => {
                let holder = tokio::sync::Mutex::new(database.connect().await?);
                until("the lock was had", async || {
                    Ok(holder.lock().await.sql("BEGIN IMMEDIATE").await.is_ok())
                })
                .await?;
                outage(rng.u64(300..900)).await;
                drop(holder);
            }
            (Self::CutAfterCommit, Kind::Postgres) => database.cut_after_commit().await?,
            (Self::BankStalls, _) => spoil(cluster, Trouble::Stall).await?,
            (Self::BankFails, _) => spoil(cluster, Trouble::Fail).await?,
            (Self::BankDropsReply, _) => spoil(cluster, Trouble::DropReply).await?,
            (Self::BankDown, _) => spoil(cluster, Trouble::Down).await?,
            (Self::DiskFull, _) => {
                // Both stores go on for a while in files that they have already.
                until("the store ran out of room", async || {
                    database.fill_disk()?;
                    Ok(cluster.tap.last_arrival().is_some_and(|at| at.elapsed() > Duration::from_secs(2)))
                })
                .await?;
                lock(history).may_have_room = database.kind == Kind::Postgres;
                outage(3000).await;
                database.free_disk().await?;
            }
        }
        cluster.start_nodes().await
    }
}

async fn spoil(cluster: &Cluster, trouble: Trouble) -> Result<()> {
    let before = cluster.tap.spoilt();
    until("a request was spoilt", async || {
        cluster.tap.make(trouble, Duration::from_millis(150));
        Ok(cluster.tap.spoilt() > before)
    })
    .await
}
