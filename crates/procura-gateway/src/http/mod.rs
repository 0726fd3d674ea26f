//! HTTP itself: the routes, the headers on every response, and the bounds on every body.

pub(crate) mod client;
mod headers;
mod params;
mod server;

use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::get;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use procura_rules::{Code, Refusal};

pub(crate) use self::params::Params;
pub use self::server::{Tls, serve};
use crate::{Gateway, mcp, oauth, pages, rest};

const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn router(gateway: &Gateway) -> Router {
    let for_agents = mcp::routes().merge(rest::routes()).merge(oauth::routes());
    Router::new()
        .merge(for_agents.layer(axum::middleware::from_fn(headers::cors)))
        .merge(pages::routes(gateway))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .layer(axum::middleware::from_fn_with_state(gateway.clone(), headers::guard))
        .with_state(gateway.clone())
}

async fn ready(State(gateway): State<Gateway>) -> (StatusCode, &'static str) {
    match async { gateway.store.read().await?.ping().await }.await {
        Ok(()) => (StatusCode::OK, "ready\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the store is unavailable\n"),
    }
}

/// Reads a request's body, within its bounds of size and time.
pub(crate) async fn body(body: Body) -> Result<Bytes, Refusal> {
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            Err(Refusal::new(Code::TooLarge, "The body is larger than 64 KiB. Send less."))
        }
        _ => Err(Refusal::invalid_request("The body did not arrive whole within 10 seconds. Send it again.")),
    }
}

/// Whether the body is of this media type, whatever its parameters.
pub(crate) fn has_type(headers: &HeaderMap, media_type: &str) -> bool {
    let declared = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    declared.is_some_and(|declared| declared.trim().eq_ignore_ascii_case(media_type))
}
