//! Background work. Every node does all of it and none leads, so nothing has to move when one dies.

mod recovery;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use procura_store::Store;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::recovery::Recovery;
use crate::agents::{ActivityCounter, RegistryCache};
use crate::applications::Applications;
use crate::clock::{Clock, SharedClock};
use crate::conversations::Conversations;
use crate::error::{ServiceError, StaffError};
use crate::keys::Keys;
use crate::limits::{RateLimits, RefusalTallies};
use crate::notices::Notices;
use crate::records::{TransparencyLog, Witnesses};
use crate::retry::pause;
use crate::webhooks::Webhooks;

const HEARTBEAT_EVERY: Duration = Duration::from_millis(500);
const CLEAN_UP_EVERY: Duration = Duration::from_secs(10);
/// A sweep that deletes this many rows has probably left more.
const FULL_SWEEP_ROWS: u64 = 1000;
const LOG_EVERY: Duration = Duration::from_secs(1);
const AFTER_DAMAGE: Duration = Duration::from_secs(10);

/// The jobs of the configuration that is in force. A reload replaces them.
pub type CurrentJobs = watch::Receiver<Arc<BackgroundJobs>>;

fn latest(current: &CurrentJobs) -> Arc<BackgroundJobs> {
    Arc::clone(&current.borrow())
}

/// The loops that run beside the listeners for as long as a node serves.
pub struct BackgroundJobs {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) shared_clock: SharedClock,
    pub(crate) registry: Arc<RegistryCache>,
    pub(crate) keys: Arc<Keys>,
    pub(crate) log: Arc<TransparencyLog>,
    pub(crate) witnesses: Arc<Witnesses>,
    pub(crate) notices: Arc<Notices>,
    pub(crate) rates: Arc<RateLimits>,
    pub(crate) tallies: Arc<RefusalTallies>,
    pub(crate) activity: Arc<ActivityCounter>,
    pub(crate) tasks: TaskTracker,
    pub(crate) recovery: Arc<Recovery>,
    pub(crate) applications: Applications,
    pub(crate) conversations: Arc<Conversations>,
    pub(crate) webhooks: Vec<Webhooks>,
}

impl BackgroundJobs {
    /// Runs each loop until `stop`. They run side by side, so that a slow bank cannot delay a block or the log.
    ///
    /// The first three keep their pace across reloads, however many there are, and take the current services for each
    /// round.
    pub async fn run_until(current: &CurrentJobs, stop: &CancellationToken) {
        tokio::join!(
            Self::keep_heartbeat(current, stop),
            Self::clean_up(current, stop),
            Self::keep_log(current, stop),
            Self::follow_reloads(current.clone(), stop),
        );
    }

    /// Starts [`Self::send_until`] anew at each reload. The loops that it replaces take no more work, and finish what
    /// they have sent. Their leases in the store keep the new loops from sending the same.
    async fn follow_reloads(mut current: CurrentJobs, stop: &CancellationToken) {
        let mut running = FuturesUnordered::new();
        let mut replaced = stop.child_token();
        current.mark_changed();
        loop {
            tokio::select! {
                () = stop.cancelled() => break,
                Ok(()) = current.changed() => {
                    replaced.cancel();
                    replaced = stop.child_token();
                    running.push(latest(&current).send_until(replaced.clone()));
                }
                Some(()) = running.next() => {}
            }
        }
        while running.next().await.is_some() {}
    }

    /// The loops that send requests to the destinations in the configuration.
    async fn send_until(self: Arc<Self>, stop: CancellationToken) {
        let stop = &stop;
        tokio::join!(
            self.recovery.run_until(stop),
            self.applications.follow_until(stop),
            self.conversations.catch_up_until(stop),
            join_all(self.webhooks.iter().map(|webhooks| webhooks.deliver_until(stop))),
            self.notices.deliver_until(stop),
            self.witnesses.ask_until(stop),
        );
    }

    /// Waits for whatever is with the bank, and saves what is only in memory. Call it once the listeners have closed.
    pub async fn finish(&self) {
        self.tasks.close();
        self.tasks.wait().await;
        self.tallies.flush().await;
        self.activity.save().await;
        // Any records that this leaves out are logged by the next node to start.
        drop(self.log.advance().await);
        if let Err(error) = self.store.leave().await {
            tracing::warn!(%error, "this node is still listed as running");
        }
    }

    /// Commits this node's heartbeat, and keeps its copy of the agent registry fresh. A call learns of a change to the
    /// registry from its commit, but pages do not.
    async fn keep_heartbeat(current: &CurrentJobs, stop: &CancellationToken) {
        let mut last_failure = None;
        while pause(HEARTBEAT_EVERY, stop).await {
            let failure = latest(current).heartbeat().await.err().map(|error| error.to_string());
            if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::error!(error, "this node cannot serve");
            }
            last_failure = failure;
        }
    }

    pub(crate) async fn heartbeat(&self) -> Result<(), ServiceError> {
        self.store.heartbeat(&self.registry.rules().registry).await?;
        self.registry.refresh().await?;
        let asked_at = Instant::now();
        let database_time = self.store.read().await?.database_time().await?;
        self.shared_clock.follow(database_time, asked_at.elapsed());
        Ok(())
    }

    /// Records the counts of refusals, reads new keys, and deletes tokens and the like that have run out.
    async fn clean_up(current: &CurrentJobs, stop: &CancellationToken) {
        while pause(CLEAN_UP_EVERY, stop).await {
            let jobs = latest(current);
            jobs.tallies.flush().await;
            jobs.activity.save().await;
            jobs.rates.forget_idle();
            if let Err(error) = jobs.keys.reload(jobs.clock.now()) {
                tracing::error!(%error, "the keys stay as they were");
            }
            if let Err(error) = jobs.keys.check_store(&jobs.store, jobs.clock.now()).await {
                tracing::error!(%error, "this node may be unable to open what the others seal");
            }
            if let Err(error) = jobs.sweep(stop).await {
                tracing::error!(%error, "the clean-up will try again");
            }
        }
    }

    /// Deletes expired rows. It works in small transactions, so that calls are admitted in between.
    async fn sweep(&self, stop: &CancellationToken) -> Result<(), ServiceError> {
        while !stop.is_cancelled() {
            let mut tx = self.store.begin_sweep().await?;
            let deleted = tx.sweep(self.clock.now()).await?;
            tx.commit().await?;
            if deleted < FULL_SWEEP_ROWS {
                break;
            }
        }
        Ok(())
    }

    /// Takes each record into the log about a second after its commit.
    async fn keep_log(current: &CurrentJobs, stop: &CancellationToken) {
        loop {
            let advanced = latest(current).log.advance().await;
            let wait = match advanced {
                Ok(true) => Duration::ZERO,
                // While the store is down, every call logs that already.
                Ok(false) | Err(StaffError::Service(_)) => LOG_EVERY,
                Err(error) => {
                    tracing::error!(%error, "no record can enter the log");
                    AFTER_DAMAGE
                }
            };
            if !pause(wait, stop).await {
                return;
            }
        }
    }
}
