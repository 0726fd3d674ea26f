//! Telling a host of the 2025 revisions that its tools have changed, as when the customer has allowed another scope
//! or the bank has reloaded its catalog.
//!
//! Such a host lists the tools once, and again only when it is notified. The gateway keeps no session and no stream, so
//! the session id that the host sends back names the tools that it had at first. While they differ from those that it
//! can use now, the reply to each call is a short stream with the notification before the result. The id also names
//! the grant's version, since tools that the customer took away and gave back are the same as at first, and the host may
//! have listed them in between.

use std::future::ready;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use procura_formats::{Digest, random};
use procura_rules::Caller;

use super::tool_list::ToolList;
use crate::http;
use crate::state::Gateway;

const SESSION_HEADER: &str = "mcp-session-id";
const EVENT_STREAM: &str = "text/event-stream";

/// The notification's event, and the beginning of the result's.
const OPENING: &str = concat!(
    "event: message\ndata: ",
    r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#,
    "\n\nevent: message\ndata: "
);

/// The header for the reply to `initialize`. The id grants nothing, and its random part only makes it unique
/// (Streamable HTTP, "Session Management").
pub(super) fn session_header(
    gateway: &Gateway,
    tools: &ToolList,
    caller: &Caller,
) -> [(&'static str, String); 1] {
    let fingerprint = tools.fingerprint(gateway, caller);
    [(SESSION_HEADER, format!("{fingerprint}.{}.{}", grant_version(caller), random::text::<16>()))]
}

fn grant_version(caller: &Caller) -> u32 {
    caller.access().map_or(0, |access| access.grant.version)
}

/// The fingerprint of the tools and the grant's version that a session began with.
fn at_first(headers: &HeaderMap) -> Option<(Digest, u32)> {
    let mut parts = http::only(headers, SESSION_HEADER)?.split('.');
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}

/// Puts the notification before the reply to a call, if the caller's tools may have changed since its session began.
pub(super) fn notify(
    gateway: &Gateway,
    tools: &ToolList,
    caller: &Caller,
    headers: &HeaderMap,
    reply: Response,
) -> Response {
    // It takes two changes of the grant for a tool to go and come back.
    let may_have_changed = at_first(headers).is_some_and(|(fingerprint, version)| {
        fingerprint != tools.fingerprint(gateway, caller) || version.abs_diff(grant_version(caller)) >= 2
    });
    let is_due = may_have_changed
        && reply.status() == StatusCode::OK
        && http::joined(headers, header::ACCEPT.as_str()).is_some_and(|types| types.contains(EVENT_STREAM));
    if !is_due {
        return reply;
    }
    let (mut parts, result) = reply.into_parts();
    parts.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(EVENT_STREAM));
    let text = |text: &'static str| stream::once(ready(Ok(Bytes::from_static(text.as_bytes()))));
    // The result is compact JSON, which has no line break to end its event early.
    let events = text(OPENING).chain(result.into_data_stream()).chain(text("\n\n"));
    Response::from_parts(parts, Body::from_stream(events))
}
