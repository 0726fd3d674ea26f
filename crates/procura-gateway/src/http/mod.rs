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

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub(crate) use self::body::{body, document, is_large};
pub(crate) use self::connections::{Connection, Connections};
pub(crate) use self::headers::{plain, protect, retry_after};
pub(crate) use self::params::Params;
pub(crate) use self::ready::Readiness;
pub use self::server::{Tls, serve};
pub(crate) use self::shutdown::Shutdown;
use crate::limits;
pub use crate::observe::{ACCESS_LOG, with_request_ids};
use crate::{Gateway, forward_auth, mcp, oauth, observe, pages, pap, rest, web_bot_auth, x401};

/// Serves the public routes until `stop`.
pub(crate) async fn serve_public(gateway: &Gateway, listener: TcpListener, stop: CancellationToken) {
    let (connections, tls) = (Arc::clone(&gateway.connections), gateway.tls.clone());
    let (router, gateway) = (router(gateway), gateway.clone());
    let respond = move |request| around_all(gateway.clone(), router.clone(), request);
    server::serve_within(connections, listener, respond, tls, stop).await;
}

fn router(gateway: &Gateway) -> Router {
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
        .with_state(gateway.clone())
}

/// This is no layer of the router's, since each of those is cloned and boxed for each request.
async fn around_all(gateway: Gateway, router: Router, request: Request) -> Response {
    let route = |request| server::route(router, request);
    observe::public(&gateway, request, |request| headers::guard(&gateway, request, route)).await
}

/// Three layers in one, for the same reason.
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
