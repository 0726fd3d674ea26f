//! What monitoring asks of a node: whether its store answers, and its metrics.
//!
//! Neither question needs a token, so any number of them must leave the store's connections to the calls. Those who
//! ask at the same time share one reading.

use std::sync::Arc;
use std::time::{Duration, Instant};

use procura_rules::operation::{Operation, OperationState};
use procura_store::Store;
use prometheus_client::encoding::text;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;

use crate::agents::RegistryCache;
use crate::clock::Clock;
use crate::error::ServiceError;
use crate::metrics::Metrics;
use crate::records::Witnesses;

/// A scrape counts no more operations than this, so that it stays cheap.
const MAX_OPERATIONS: u32 = 1000;
const MAX_UNLOGGED: u16 = 5000;
/// Twice this is below the ten seconds for which Prometheus waits.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);

/// Answers readiness probes and metrics scrapes.
pub struct Health {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) registry: Arc<RegistryCache>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) witnesses: Arc<Witnesses>,
    /// The hash of the files that these services were built from.
    pub config_hash: String,
    pub(crate) last_ping: Mutex<Option<Ping>>,
    pub(crate) last_gauges: Arc<Mutex<Option<GaugeReading>>>,
}

/// The result of the last check that the store answers.
#[derive(Clone, Copy)]
pub(crate) struct Ping {
    finished_at: Instant,
    succeeded: bool,
}

/// The gauges as they were last read from the store.
pub(crate) struct GaugeReading {
    began_at: Instant,
    gauges: Arc<Registry>,
}

impl Health {
    /// Whether the store has been found fit to serve from since this was called.
    pub async fn store_answers(&self) -> bool {
        let requested_at = Instant::now();
        let mut last_ping = self.last_ping.lock().await;
        if last_ping.is_none_or(|ping| ping.finished_at < requested_at) {
            let succeeded = self.store.check().await.is_ok();
            *last_ping = Some(Ping { finished_at: Instant::now(), succeeded });
        }
        last_ping.is_some_and(|ping| ping.succeeded)
    }

    /// Every metric, as OpenMetrics text. `None` if that could not be written.
    pub async fn scrape(self: &Arc<Self>) -> Option<String> {
        let gauges = self.gauges().await?;
        let mut page = String::new();
        text::encode_registry(&mut page, &self.metrics.registry).ok()?;
        let mut config = Registry::with_prefix("procura");
        let hash = Info::new([("hash", self.config_hash.clone())]);
        config.register("config", "The configuration, catalog and certificates in force", hash);
        text::encode_registry(&mut page, &config).ok()?;
        text::encode(&mut page, &gauges).ok()?;
        Some(page)
    }

    /// The reading is a task of its own, so that it goes on for the others if the client that began it hangs up.
    async fn gauges(self: &Arc<Self>) -> Option<Arc<Registry>> {
        let requested_at = Instant::now();
        let mut last = Arc::clone(&self.last_gauges).lock_owned().await;
        if let Some(reading) = last.as_ref().filter(|reading| reading.began_at >= requested_at) {
            return Some(Arc::clone(&reading.gauges));
        }
        let health = Arc::clone(self);
        let read = async move {
            let began_at = Instant::now();
            let mut gauges = Registry::with_prefix("procura");
            let read = tokio::time::timeout(STORE_TIMEOUT, health.read_gauges(&mut gauges)).await;
            let is_up = ConstGauge::new(i64::from(matches!(read, Ok(Ok(())))));
            gauges.register(
                "store_up",
                "Whether the store answered this scrape, takes writes, and has lost no commit",
                is_up,
            );
            Arc::clone(&last.insert(GaugeReading { began_at, gauges: Arc::new(gauges) }).gauges)
        };
        tokio::spawn(read).await.ok()
    }

    /// Reads the gauges from the store, so that every node gives the same values. While the store is down they are
    /// absent, and never stale.
    async fn read_gauges(&self, gauges: &mut Registry) -> Result<(), ServiceError> {
        self.store.check().await?;
        self.registry.refresh().await?;
        let mut store = self.store.read().await?;
        let operations = store.unconfirmed_operations(MAX_OPERATIONS).await?;
        let batches = store.unlogged_batches(MAX_UNLOGGED).await?;
        let [applications, conversations] =
            [store.unknown_applications().await?, store.waiting_conversations().await?]
                .map(|count| usize::try_from(count).unwrap_or(0));
        drop(store);
        // A damaged log shows in `unlogged_records`, and is no reason to call the store down.
        let witness_lag = self.witnesses.lag_seconds().await.unwrap_or(i64::MAX);
        let now = self.clock.now();
        let unknown =
            operations.iter().filter(|operation| *operation.state(now) == OperationState::Unknown).count();
        let oldest = operations
            .first()
            .and_then(Operation::sent_at)
            .map_or(0, |sent| now.duration_since(sent).as_secs());
        let unlogged = batches.iter().map(|batch| batch.hashes.len()).sum();
        let is_read_only = self.registry.rules().registry.read_only;
        let mut add =
            |name: &str, help: &str, value: usize| gauges.register(name, help, ConstGauge::new(value));
        add("unconfirmed_operations", "Sent to the bank, with no outcome yet", operations.len());
        add(
            "unknown_operations",
            "Those of them, and the applications, whose attempt ended with no answer",
            unknown + applications,
        );
        add("waiting_conversations", "Conversations that wait for a person", conversations);
        add(
            "oldest_unconfirmed_seconds",
            "Since the oldest of them was sent",
            usize::try_from(oldest).unwrap_or(0),
        );
        add("unlogged_records", "Records that wait for the log", unlogged);
        add(
            "witness_lag_seconds",
            "Since the last cosignature of a witness that is behind",
            usize::try_from(witness_lag).unwrap_or(0),
        );
        add("read_only", "Whether staff have paused all changes", usize::from(is_read_only));
        Ok(())
    }
}
