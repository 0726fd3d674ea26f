//! The faults, spread evenly over the payments. One that aims at a commit or a request waits until it has caught one.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use fastrand::Rng;

use crate::bank_proxy::BankFault;
use crate::cluster::{Cluster, signal};
use crate::database::StoreKind;
use crate::forgetfulness::Forgetfulness;
use crate::history::ClientHistory;
use crate::mock_bank::{Quirk, QuotedTerm, Reversal};
use crate::wait::{lock, sleep_millis, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum InjectedFault {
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
    /// A payment is made and gets 504, and the bank's list lacks it for a while.
    BankLags,
    /// The bank refuses inside a 200: by a status, by an error that has an id, and by an HTML page.
    #[value(name = "bank-refuses-in-200")]
    BankRefusesIn200,
    /// A payment is made and gets 504. Its resend is rejected, and is listed first.
    BankRejectsResend,
    /// A payee's account number changes after an offer, and again before a resend.
    PayeeChanges,
    /// The same, of the fee.
    FeeChanges,
    /// The bank returns one payment that it accepted, and rejects another.
    BankReverses,
    /// The bank takes and reports a larger amount, and a fee that it did not quote.
    BankOvercharges,
    /// Agents retry with a new key and memo: now and then all through the run, and always at this fault's turn.
    ForgetfulAgent,
    DiskFull,
}

/// Which faults a run injects, and how many payments it spreads them over.
pub(crate) struct FaultPlan<'a> {
    pub(crate) seed: u64,
    pub(crate) faults: u32,
    pub(crate) payments: u32,
    pub(crate) only: &'a [InjectedFault],
}

impl FaultPlan<'_> {
    pub(crate) fn kinds(&self) -> Vec<InjectedFault> {
        let usual = InjectedFault::value_variants().iter().filter(|fault| **fault != InjectedFault::DiskFull);
        if self.only.is_empty() { usual.copied().collect() } else { self.only.to_vec() }
    }

    /// Injects the faults one after another, and waits for more payments before each. The load never pauses, and only
    /// killed nodes are restarted, so each wait shows that service has resumed by itself.
    pub(crate) async fn carry_out(
        &self,
        cluster: &Cluster,
        history: &Mutex<ClientHistory>,
        forgetfulness: &Forgetfulness,
    ) -> Result<()> {
        let mut rng = Rng::with_seed(self.seed);
        let mut round = Vec::new();
        let mut injected = BTreeMap::<InjectedFault, u32>::new();
        let http = cluster.sandbox.http()?.pool_max_idle_per_host(0).build()?;
        let share = self.payments.div_ceil(self.faults + 1) as usize;
        for turn in 0..=self.faults {
            let wanted =
                (share * (turn as usize + 1)).max(cluster.bank_proxy.payments_made() + share.div_ceil(4));
            wait_until("payments went on", async || Ok(cluster.bank_proxy.payments_made() >= wanted)).await?;
            let checkpoint = http.get(format!("{}/log/checkpoint", cluster.sandbox.url)).send().await?;
            if checkpoint.status().is_success() {
                let note = checkpoint.text().await?;
                lock(history).checkpoints.push(note);
            }
            if turn == self.faults {
                break;
            }
            if round.is_empty() {
                round = self.kinds();
                rng.shuffle(&mut round);
            }
            let fault = round.pop().context("there are no faults")?;
            fault
                .inject(cluster, history, forgetfulness, &mut rng)
                .await
                .with_context(|| format!("in the fault {fault:?}"))?;
            *injected.entry(fault).or_default() += 1;
        }
        println!("{} faults: {injected:?}", self.faults);
        println!("{} requests were disrupted at the bank", cluster.bank_proxy.disrupted());
        println!("{}", forgetfulness.summary());
        Ok(())
    }
}

impl InjectedFault {
    async fn inject(
        self,
        cluster: &Cluster,
        history: &Mutex<ClientHistory>,
        forgetfulness: &Forgetfulness,
        rng: &mut Rng,
    ) -> Result<()> {
        let database = &cluster.database;
        let victim = rng.choice(cluster.pids()).context("no node is up")?;
        let outage = async |millis: u64| {
            let start = Instant::now();
            sleep_millis(millis).await;
            lock(history).outages.push(start..Instant::now());
        };
        match (self, database.kind) {
            (Self::KillNode, _) => cluster.kill(|pid| pid == victim).await?,
            (Self::FreezeNode, _) => {
                signal(victim, "STOP").await?;
                // Now and then for so long that the others take over its work.
                sleep_millis(if rng.u8(..5) == 0 { 9000 } else { rng.u64(100..1000) }).await;
                signal(victim, "CONT").await?;
            }
            (Self::RestartDatabase, StoreKind::Sqlite) => cluster.kill(|_| true).await?,
            (Self::RestartDatabase, StoreKind::Postgres) => {
                database.crash().await?;
                outage(rng.u64(600..1200)).await;
                database.start().await?;
            }
            (Self::CutBeforeCommit, StoreKind::Sqlite) => {
                wait_until("a node was writing", async || {
                    let Some(writer) = database.sqlite_writer()? else { return Ok(false) };
                    cluster.kill(|pid| pid == writer).await.map(|()| true)
                })
                .await?;
            }
            (Self::CutBeforeCommit, StoreKind::Postgres) => database.cut_before_commit().await?,
            (Self::CutAfterCommit, StoreKind::Sqlite) => {
                let holder = tokio::sync::Mutex::new(database.connect().await?);
                wait_until("the lock was had", async || {
                    Ok(holder.lock().await.sql("BEGIN IMMEDIATE").await.is_ok())
                })
                .await?;
                outage(rng.u64(300..900)).await;
                drop(holder);
            }
            (Self::CutAfterCommit, StoreKind::Postgres) => database.cut_after_commit().await?,
            (Self::BankStalls, _) => disrupt(cluster, BankFault::Stall).await?,
            (Self::BankFails, _) => disrupt(cluster, BankFault::Fail).await?,
            (Self::BankDropsReply, _) => disrupt(cluster, BankFault::DropReply).await?,
            (Self::BankDown, _) => disrupt(cluster, BankFault::Down).await?,
            (Self::BankLags, _) => inject_quirks(cluster, &[Quirk::Lags]).await?,
            (Self::BankRefusesIn200, _) => {
                inject_quirks(cluster, &[Quirk::RefusesByStatus, Quirk::RefusesByError, Quirk::ShowsPage])
                    .await?;
            }
            (Self::BankRejectsResend, _) => inject_quirks(cluster, &[Quirk::RejectsResend]).await?,
            (Self::PayeeChanges, _) => change(cluster, QuotedTerm::AccountNumber).await?,
            (Self::FeeChanges, _) => change(cluster, QuotedTerm::Fee).await?,
            (Self::BankReverses, _) => {
                inject_quirks(cluster, &[Reversal::Returned, Reversal::Rejected].map(Quirk::Reverses))
                    .await?;
            }
            (Self::BankOvercharges, _) => inject_quirks(cluster, &[Quirk::TakesMore, Quirk::AddsFee]).await?,
            (Self::ForgetfulAgent, _) => forgetfulness.inject().await?,
            (Self::DiskFull, _) => {
                // Both stores go on for a while in files that they have already.
                wait_until("the store ran out of room", async || {
                    database.fill_disk()?;
                    Ok(cluster
                        .bank_proxy
                        .last_request_at()
                        .is_some_and(|at| at.elapsed() > Duration::from_secs(2)))
                })
                .await?;
                lock(history).may_have_room = database.kind == StoreKind::Postgres;
                outage(3000).await;
                database.free_disk().await?;
            }
        }
        cluster.start_nodes().await
    }
}

async fn inject_quirks(cluster: &Cluster, quirks: &[Quirk]) -> Result<()> {
    for quirk in quirks {
        disrupt(cluster, BankFault::Untidy(*quirk)).await?;
    }
    Ok(())
}

async fn change(cluster: &Cluster, term: QuotedTerm) -> Result<()> {
    disrupt(cluster, BankFault::ChangeAfterOffer(term)).await?;
    disrupt(cluster, BankFault::Untidy(Quirk::Changes(term))).await
}

async fn disrupt(cluster: &Cluster, fault: BankFault) -> Result<()> {
    let before = cluster.bank_proxy.disrupted();
    wait_until("a request was disrupted", async || {
        cluster.bank_proxy.inject(fault, Duration::from_millis(150));
        Ok(cluster.bank_proxy.disrupted() > before)
    })
    .await
}
