//! HTTP itself: the routes, the headers on every response, and the bounds on every body.

mod arriving;
mod body;
pub mod client;
mod connections;
mod headers;
mod params;
mod ready;
mod server;
mod shutdown;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;

pub(crate) use self::body::{body, document, is_large};
pub(crate) use self::connections::{Connection, Connections};
pub(crate) use self::headers::{plain, protect, retry_after};
pub(crate) use self::params::Params;
pub(crate) use self::ready::Readiness;
pub(crate) use self::server::serve_within;
pub use self::server::{Tls, serve};
pub(crate) use self::shutdown::Shutdown;
use crate::limits;
pub use crate::observe::{ACCESS_LOG, with_request_ids};
use crate::{Gateway, forward_auth, mcp, oauth, observe, pages, pap, rest, web_bot_auth, x401};

pub(crate) fn router(gateway: &Gateway) -> Router {
    let with_tokens = mcp::routes()
        .merge(rest::routes())
        .merge(pap::routes())
        .route_layer(from_fn_with_state(gateway.clone(), around_calls));
    let without = oauth::routes()
        .merge(rest::documents())
        .merge(pap::documents())
        .merge(x401::routes())
        .merge(crate::log::routes())
        .route_layer(from_fn_with_state(gateway.clone(), limits::strangers))
        .layer(from_fn(|request, next: Next| headers::cors(request, |request| next.run(request))));
    Router::new()
        .merge(with_tokens)
        .merge(without)
        .merge(pages::routes(gateway))
        // These cost no more to answer than to refuse, and a rate would let strangers fail the load balancer's checks.
        .route("/readyz", get(ready::ready))
        .merge(forward_auth::routes())
        .route("/healthz", get("ok\n"))
        .layer(from_fn_with_state(gateway.clone(), around_all))
        .with_state(gateway.clone())
}

/// Each of the router's layers is cloned and boxed for each request, so these two join what would be five.
async fn around_all(State(gateway): State<Gateway>, request: Request, next: Next) -> Response {
    observe::public(&gateway, request, |request| headers::guard(&gateway, request, next)).await
}

async fn around_calls(State(gateway): State<Gateway>, request: Request, next: Next) -> Response {
    let verify = |request| web_bot_auth::verify(&gateway, request, next);
    headers::cors(request, |request| limits::callers(&gateway, request, verify)).await
}

/// The value of a header that is sent exactly once.
pub(crate) fn only<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

/// The lines of a header that is a list, as one (RFC 9110 section 5.3).
pub(crate) fn joined(headers: &HeaderMap, name: &str) -> Option<String> {
    let lines: Vec<_> =
        headers.get_all(name).iter().map(|line| String::from_utf8_lossy(line.as_bytes())).collect();
    (!lines.is_empty()).then(|| lines.join(", "))
}

/// Whether the body is of this media type, whatever its parameters.
pub(crate) fn has_type(headers: &HeaderMap, media_type: &str) -> bool {
    let declared = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    declared.is_some_and(|declared| declared.trim().eq_ignore_ascii_case(media_type))
}
