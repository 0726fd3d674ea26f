//! `/readyz`: whether a load balancer should send requests here.

use std::time::Instant;

use axum::extract::State;
use axum::http::StatusCode;
use tokio::sync::Mutex;

use crate::Gateway;

/// When the store was last heard, and whether it worked. All who waited for that share it, so any number of probes
/// take one of its connections.
#[derive(Default)]
pub(crate) struct Readiness(Mutex<Option<(Instant, bool)>>);

pub(super) async fn ready(State(gateway): State<Gateway>) -> (StatusCode, &'static str) {
    if gateway.shutdown.has_begun() {
        return (StatusCode::SERVICE_UNAVAILABLE, "stopping\n");
    }
    let asked_at = Instant::now();
    let mut heard = gateway.readiness.0.lock().await;
    if heard.is_none_or(|(at, _)| at < asked_at) {
        let works = async { gateway.store.read().await?.ping().await }.await.is_ok();
        *heard = Some((Instant::now(), works));
    }
    match *heard {
        Some((_, true)) => (StatusCode::OK, "ready\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the store is unavailable\n"),
    }
}
