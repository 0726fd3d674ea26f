//! The faults, spread evenly over the payments. One that aims at a commit or a request waits until it has caught one.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use fastrand::Rng;

use crate::bank_proxy::BankFault;
use crate::cluster::{Cluster, NODES, signal};
use crate::database::{StoreKind, run_checked};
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
    /// The primary crashes, and its synchronous standby is promoted. SQLite has no such fault.
    Failover,
    /// The same, and a node dies with the primary, so that the failover must be confirmed.
    FailoverWithNode,
    /// One node's clock steps a minute ahead and back, and a minute behind and back.
    ClockSteps,
    /// The nodes' clocks are set a minute apart, and stay so through the faults that follow, until one sets them right.
    ClocksDiffer,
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
    pub(crate) store: StoreKind,
    pub(crate) only: &'a [InjectedFault],
}

impl FaultPlan<'_> {
    pub(crate) fn kinds(&self) -> Vec<InjectedFault> {
        let usual = InjectedFault::value_variants().iter().filter(|fault| match fault {
            InjectedFault::DiskFull => false,
            InjectedFault::Failover | InjectedFault::FailoverWithNode => self.store == StoreKind::Postgres,
            _ => true,
        });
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
                database.primary().crash().await?;
                outage(rng.u64(600..1200)).await;
                database.primary().start().await?;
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
            (Self::Failover | Self::FailoverWithNode, StoreKind::Sqlite) => bail!("SQLite has no standby"),
            (Self::Failover | Self::FailoverWithNode, StoreKind::Postgres) => {
                let standby = database.start_synchronous_standby(cluster.pids().len()).await?;
                let_payments_pass(cluster).await?;
                database.lose_primary(&standby).await?;
                if self == Self::FailoverWithNode {
                    cluster.kill(|pid| pid == victim).await?;
                }
                outage(rng.u64(600..1200)).await;
                standby.promote().await?;
                if self == Self::FailoverWithNode {
                    outage(1500).await;
                    ensure!(
                        cluster.count_ready().await? == 0,
                        "the nodes did not wait for the one that died"
                    );
                    run_checked(&mut cluster.procura(&[], &["confirm-failover"])).await?;
                }
                wait_until("the nodes resumed", async || {
                    Ok(cluster.count_ready().await? == cluster.pids().len())
                })
                .await?;
            }
            (Self::ClockSteps, _) => {
                set_clocks(cluster, [0; NODES]).await?;
                let node = rng.usize(..NODES);
                let first_step = if rng.bool() { 60 } else { -60 };
                for offset_seconds in [first_step, 0, -first_step, 0] {
                    cluster.set_clock(node, offset_seconds).await?;
                    let_payments_pass(cluster).await?;
                }
            }
            (Self::ClocksDiffer, _) => {
                let mut offsets_seconds = [-30, 0, 30];
                rng.shuffle(&mut offsets_seconds);
                set_clocks(cluster, offsets_seconds).await?;
                let_payments_pass(cluster).await?;
            }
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
                let before = database.count_records_on_server().await;
                outage(3000).await;
                if let Some((before, after)) = before.zip(database.count_records_on_server().await) {
                    lock(history).records_that_fit += after.saturating_sub(before);
                }
                database.free_disk().await?;
            }
        }
        cluster.start_nodes().await
    }
}

/// Waits for a few payments, and for long enough that each node commits a heartbeat and looks for overdue operations.
async fn let_payments_pass(cluster: &Cluster) -> Result<()> {
    let wanted = cluster.bank_proxy.payments_made() + 10;
    sleep_millis(1100).await;
    wait_until("payments went on", async || Ok(cluster.bank_proxy.payments_made() >= wanted)).await
}

async fn set_clocks(cluster: &Cluster, offsets_seconds: [i8; NODES]) -> Result<()> {
    for (node, offset_seconds) in offsets_seconds.into_iter().enumerate() {
        cluster.set_clock(node, offset_seconds).await?;
    }
    Ok(())
}

async fn inject_quirks(cluster: &Cluster, quirks: &[Quirk]) -> Result<()> {
    for quirk in quirks {
        disrupt(cluster, BankFault::Untidy(*quirk)).await?;
    }
    Ok(())
}

async fn change(cluster: &Cluster, term: QuotedTerm) -> Result<()> {
    // A node whose clock is ahead recovers the others' payments all the time, and the mock bank changes no term that
    // recovery has just been quoted.
    set_clocks(cluster, [0; NODES]).await?;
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
