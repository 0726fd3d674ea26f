//! Prometheus metrics. Each label's value comes from the code, the configuration or the catalog, or is a status.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use procura_rules::operation::{Operation, State as Outcome};
use procura_rules::{Channel, Code};
use procura_store::StoreError;
use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;

use crate::Gateway;

const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const BUCKETS_SECS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];
/// A scrape counts no further than these.
const MAX_OPERATIONS: u32 = 1000;
const MAX_BATCHES: u16 = 200;
/// Twice this is below the ten seconds for which Prometheus waits.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);

/// One histogram for each value of one label.
type Durations<V> = Family<[(&'static str, V); 1], Histogram>;
/// The gauges, with when their reading began.
type Reading = (Instant, Arc<Registry>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct CallLabels {
    channel: &'static str,
    action: String,
    result: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ResponseLabels {
    route: &'static str,
    status: u16,
}

pub(crate) struct Metrics {
    registry: Registry,
    calls: Family<CallLabels, Counter>,
    call_durations: Durations<String>,
    bank_requests: Family<[(&'static str, String); 2], Counter>,
    bank_durations: Durations<String>,
    responses: Family<ResponseLabels, Counter>,
    response_durations: Durations<&'static str>,
    turned_away: Family<[(&'static str, &'static str); 1], Counter>,
    gauges: Arc<Mutex<Option<Reading>>>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(BUCKETS_SECS);
        let mut new = Self {
            registry: Registry::with_prefix("procura"),
            calls: Family::default(),
            call_durations: Family::new_with_constructor(histogram),
            bank_requests: Family::default(),
            bank_durations: Family::new_with_constructor(histogram),
            responses: Family::default(),
            response_durations: Family::new_with_constructor(histogram),
            turned_away: Family::default(),
            gauges: Arc::default(),
        };
        let all = &mut new.registry;
        all.register("build", "The running version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        all.register("calls", "Calls by agents", new.calls.clone());
        all.register("call_duration_seconds", "From decision to answer", new.call_durations.clone());
        all.register("bank_requests", "Requests to the bank's API", new.bank_requests.clone());
        all.register("bank_duration_seconds", "Until the bank's reply began", new.bank_durations.clone());
        all.register("http_responses", "Responses on both listeners", new.responses.clone());
        all.register("http_duration_seconds", "From request to response", new.response_durations.clone());
        all.register("logins_turned_away", "Agents kept from the password login", new.turned_away.clone());
        new
    }

    /// `action` is one of the catalog's, or `None`.
    pub(crate) fn call(&self, channel: Channel, action: Option<&str>, refused: Option<Code>, took: Duration) {
        let channel = match channel {
            Channel::Mcp => "mcp",
            Channel::Rest => "rest",
        };
        // No action's name can have brackets.
        let (action, result) = (action.unwrap_or("(unknown)").to_owned(), refused.map_or("ok", Code::as_str));
        self.call_durations.get_or_create(&[("action", action.clone())]).observe(took.as_secs_f64());
        let labels = CallLabels { channel, action, result };
        self.calls.get_or_create(&labels).inc();
        if let Some(context) = super::present() {
            context.call.get_or_init(|| (labels.action, result));
        }
    }

    /// `status` is `None` where no reply came.
    pub(crate) fn bank(&self, service: &str, status: Option<u16>, took: Duration) {
        let (service, status) =
            (("service", service.to_owned()), status.map_or("none".into(), |code| code.to_string()));
        self.bank_requests.get_or_create(&[service.clone(), ("status", status)]).inc();
        self.bank_durations.get_or_create(&[service]).observe(took.as_secs_f64());
    }

    pub(crate) fn turned_away(&self, declared_by: &'static str) {
        self.turned_away.get_or_create(&[("declared_by", declared_by)]).inc();
    }

    pub(super) fn response(&self, route: &'static str, status: u16, took: Duration) {
        self.responses.get_or_create(&ResponseLabels { route, status }).inc();
        self.response_durations.get_or_create(&[("route", route)]).observe(took.as_secs_f64());
    }
}

pub(crate) async fn metrics(State(gateway): State<Gateway>) -> Response {
    let Some(gauges) = gateway.gauges().await else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    let mut page = String::new();
    let written = text::encode_registry(&mut page, &gateway.metrics.registry)
        .and_then(|()| text::encode(&mut page, &gauges));
    match written {
        Ok(()) => ([(header::CONTENT_TYPE, MEDIA_TYPE)], page).into_response(),
        Err(std::fmt::Error) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

impl Gateway {
    /// A scrape needs no token, so any number of them must leave the store to the calls. They share one reading at a
    /// time, which goes on if its client hangs up.
    async fn gauges(&self) -> Option<Arc<Registry>> {
        let (asked, gateway) = (Instant::now(), self.clone());
        let mut latest = Arc::clone(&self.metrics.gauges).lock_owned().await;
        if let Some((_, gauges)) = latest.as_ref().filter(|(began, _)| *began >= asked) {
            return Some(Arc::clone(gauges));
        }
        let read = async move {
            let (began, mut gauges) = (Instant::now(), Registry::with_prefix("procura"));
            let read = tokio::time::timeout(STORE_TIMEOUT, gateway.read_gauges(&mut gauges)).await;
            let is_up = ConstGauge::new(i64::from(matches!(read, Ok(Ok(())))));
            gauges.register("store_up", "Whether the store answered this scrape", is_up);
            Arc::clone(&latest.insert((began, Arc::new(gauges))).1)
        };
        tokio::spawn(read).await.ok()
    }

    /// These are read from the store, so every node gives the same. Without it they are absent, and never stale.
    async fn read_gauges(&self, gauges: &mut Registry) -> Result<(), StoreError> {
        self.read_register().await?;
        let mut store = self.store.read().await?;
        let (operations, batches) =
            (store.unconfirmed_operations(MAX_OPERATIONS).await?, store.unlogged(MAX_BATCHES).await?);
        let now = self.clock.now();
        let unknown = operations.iter().filter(|operation| *operation.state(now) == Outcome::Unknown).count();
        let oldest = operations
            .first()
            .and_then(Operation::sent_at)
            .map_or(0, |sent| now.duration_since(sent).as_secs());
        let unlogged = batches.iter().map(|batch| batch.hashes.len()).sum();
        for (name, help, value) in [
            ("unconfirmed_operations", "Sent to the bank, with no outcome yet", operations.len()),
            ("unknown_operations", "Those of them whose attempt ended with no answer", unknown),
            (
                "oldest_unconfirmed_seconds",
                "Since the oldest of them was sent",
                usize::try_from(oldest).unwrap_or(0),
            ),
            ("unlogged_records", "Records that wait for the log", unlogged),
            (
                "read_only",
                "Whether staff have paused all changes",
                usize::from(self.rules().register.read_only),
            ),
        ] {
            gauges.register(name, help, ConstGauge::new(value));
        }
        Ok(())
    }
}
