//! The Personal Agent Protocol 1.0: discovery, sessions, conversations, tasks and feedback. Its sign-ins are in `oauth`.

mod conversations;
mod discovery;
mod tasks;

use axum::Router;
use axum::http::HeaderMap;
use axum::routing::{get, post};
use procura_formats::pap;
use serde_json::Value;

use crate::http;
use crate::state::Gateway;

const TASKS: &str = "/poppy/tasks";
const FEEDBACK: &str = "/poppy/feedback";

/// Where a tool call's `_meta` has a relayed approval (PAP Operations 6).
pub(crate) const APPROVAL_KEY: &str = "personalagentprotocol.org/approval";

pub(crate) fn documents() -> Router<Gateway> {
    Router::new().route("/.well-known/poppy.json", get(discovery::document))
}

pub(crate) fn routes(gateway: &Gateway) -> Router<Gateway> {
    let routes = Router::new().route(TASKS, get(tasks::list)).route(FEEDBACK, post(tasks::feedback));
    if gateway.rules().conversations.is_some() { routes.merge(conversations::routes()) } else { routes }
}

pub(crate) fn approval_in(headers: &HeaderMap) -> Option<Value> {
    http::joined(headers, "poppy-approval").map(|header| pap::approval(&header).into())
}
