//! `/readyz` for a load balancer, and `/metrics` for Prometheus.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::state::Gateway;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) async fn ready(State(gateway): State<Gateway>) -> (StatusCode, &'static str) {
    if gateway.http.shutdown.has_begun() {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else if gateway.node.health.store_answers().await {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the store is unavailable\n")
    }
}

pub(crate) async fn metrics(State(gateway): State<Gateway>) -> Response {
    match gateway.node.health.scrape().await {
        Some(page) => ([(header::CONTENT_TYPE, OPENMETRICS)], page).into_response(),
        None => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
