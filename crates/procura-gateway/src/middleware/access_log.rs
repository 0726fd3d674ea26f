//! What an operator sees of a running node: metrics, and a request's id and trace.

mod metrics;
mod route;
mod trace;

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method};
use axum::middleware::Next;
use axum::response::Response;

pub(crate) use self::metrics::{Metrics, metrics};
use self::trace::Trace;
use crate::Gateway;

/// The `tracing` target of the one line that each request gets.
pub const ACCESS_LOG: &str = "procura::access";

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// nginx's status for a client that left before its answer.
const HUNG_UP: u16 = 499;

tokio::task_local! {
    static PRESENT: Option<Arc<Context>>;
}

struct Context {
    /// Never the caller's: that could be a secret, or somebody else's id.
    id: String,
    trace: Option<Trace>,
    /// The action and the result, where the request was a call.
    call: OnceLock<(String, &'static str)>,
}

fn present() -> Option<Arc<Context>> {
    PRESENT.try_with(Clone::clone).ok().flatten()
}

/// Hands `read` the id and the trace id of the request that this task works for, if there is one.
pub fn with_request_ids<T>(read: impl FnOnce(&str, Option<&str>) -> T) -> Option<T> {
    present().map(|context| read(&context.id, context.trace.as_ref().map(Trace::id)))
}

/// The headers that carry the present request's trace on to the bank's API.
pub(crate) fn trace_headers() -> HeaderMap {
    present().and_then(|context| context.trace.as_ref().map(Trace::headers)).unwrap_or_default()
}

/// Keeps the present request's id and trace with work that is spawned from it.
pub(crate) fn carry<F: Future>(work: F) -> impl Future<Output = F::Output> {
    PRESENT.scope(present(), work)
}

/// The outermost layer of the public listener.
pub(crate) async fn public<F: Future<Output = Response>>(
    gateway: &Gateway,
    request: Request,
    next: impl FnOnce(Request) -> F,
) -> Response {
    exchange(&gateway.metrics, route::of(request.uri().path()), request, next).await
}

/// The outermost layer of the back office's. Its paths name customers.
pub(crate) async fn back_office(State(gateway): State<Gateway>, request: Request, next: Next) -> Response {
    let route = if request.uri().path() == "/metrics" { "/metrics" } else { "back_office" };
    exchange(&gateway.metrics, route, request, |request| next.run(request)).await
}

async fn exchange<F: Future<Output = Response>>(
    metrics: &Metrics,
    route: &'static str,
    request: Request,
    next: impl FnOnce(Request) -> F,
) -> Response {
    let id = format!("{:032x}", fastrand::u128(..));
    let header = HeaderValue::from_str(&id);
    let context = Arc::new(Context { id, trace: Trace::of(request.headers()), call: OnceLock::new() });
    let method = method_name(request.method());
    let answer = async {
        let mut access = Access { metrics, method, route, start: Instant::now(), status: HUNG_UP };
        let response = next(request).await;
        access.answered(&response);
        response
    };
    let mut response = PRESENT.scope(Some(context), answer).await;
    response.headers_mut().extend(header.ok().map(|id| (REQUEST_ID, id)));
    response
}

/// A method can be any word.
fn method_name(method: &Method) -> &'static str {
    let known = ["POST", "GET", "OPTIONS", "HEAD", "DELETE", "PUT", "PATCH"];
    known.into_iter().find(|name| *name == method.as_str()).unwrap_or("other")
}

/// Counts and logs a request when it is dropped, which happens too if the client hangs up.
struct Access<'a> {
    metrics: &'a Metrics,
    method: &'static str,
    route: &'static str,
    start: Instant,
    status: u16,
}

impl Access<'_> {
    fn answered(&mut self, response: &Response) {
        self.status = response.status().as_u16();
    }
}

impl Drop for Access<'_> {
    fn drop(&mut self) {
        let (took, context) = (self.start.elapsed(), present());
        self.metrics.response(self.route, self.status, took);
        let call = context.as_ref().and_then(|context| context.call.get());
        // Nothing here is the caller's text, so no secret can be (promise 8).
        tracing::info!(
            target: ACCESS_LOG,
            method = self.method,
            route = self.route,
            status = self.status,
            duration_us = u64::try_from(took.as_micros()).unwrap_or(u64::MAX),
            action = call.map(|(action, _)| action.as_str()),
            result = call.map(|(_, result)| *result),
            "request"
        );
    }
}
