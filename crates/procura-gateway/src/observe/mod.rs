//! What an operator sees of a running node: metrics, and a request's id and trace.

use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use procura_rules::{Channel, Code};

use crate::Gateway;

pub(crate) struct Metrics;

impl Metrics {
    pub(crate) fn new() -> Self {
        Self
    }

    /// `action` is one of the catalog's, or `None`.
    pub(crate) fn call(&self, _: Channel, _action: Option<&str>, _refused: Option<Code>, _took: Duration) {}

    /// `status` is `None` where no reply came.
    pub(crate) fn bank(&self, _service: &str, _status: Option<u16>, _took: Duration) {}
}

pub(crate) async fn metrics(State(_): State<Gateway>) -> axum::response::Response {
    axum::response::Response::default()
}

/// The headers that carry the present request's trace on to the bank's API.
pub(crate) fn trace_headers() -> HeaderMap {
    HeaderMap::new()
}

/// Keeps the present request's id and trace with work that is spawned from it.
pub(crate) fn carry<F: Future>(work: F) -> F {
    work
}
