//! The endpoints of a conversation (PAP 8.2). Events are not streamed, which section 8.6 allows.

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use procura_rules::conversation::{ConversationRequest, ConversationRoute};
use procura_rules::{Channel, Refusal};
use procura_service::params::Params;
use serde_json::Value;

use crate::authenticate::authenticate;
use crate::http;
use crate::refusals::refused;
use crate::state::Gateway;

pub(super) const ENDPOINT: &str = "/poppy/conversations";

pub(super) fn routes() -> Router<Gateway> {
    let about = |route: fn(&str) -> ConversationRoute<'_>| {
        move |State(gateway): State<Gateway>, Path(id): Path<String>, request: Request| async move {
            serve(&gateway, route(&id), request).await
        }
    };
    let start = async |State(gateway): State<Gateway>, request: Request| {
        serve(&gateway, ConversationRoute::Start, request).await
    };
    let path = |name: &str| format!("{ENDPOINT}/{{id}}/{name}");
    Router::new()
        .route(ENDPOINT, post(start))
        .route(&path("messages"), post(about(|id| ConversationRoute::Message(id))))
        .route(&path("events"), get(about(|id| ConversationRoute::Events(id))))
        .route(&path("handoff"), post(about(|id| ConversationRoute::Handoff(id))))
        .route(&path("handoff/cancel"), post(about(|id| ConversationRoute::CancelHandoff(id))))
        .route(&path("close"), post(about(|id| ConversationRoute::Close(id))))
}

async fn serve(gateway: &Gateway, route: ConversationRoute<'_>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let mut who = match authenticate(gateway, &parts, Channel::Rest).await {
        Ok(who) => who,
        Err(refusal) => return refused(gateway, &refusal),
    };
    let (status, sent) = match route {
        ConversationRoute::Events(_) => (StatusCode::OK, Ok(Value::Null)),
        ConversationRoute::Start => (StatusCode::CREATED, json_body(body).await),
        _ => (StatusCode::ACCEPTED, json_body(body).await),
    };
    let query = Params::of_query(parts.uri.query());
    let asked = sent.and_then(|sent| {
        if query.has_repeat() {
            return Err(Refusal::invalid_request("Give `cursor` and `wait` at most once each."));
        }
        ConversationRequest::of_pap(route, query.get("cursor"), query.get("wait"), &sent)
    });
    match gateway.node.calls.converse(&mut who, &asked).await {
        Ok(result) => (status, Json(result.into_json())).into_response(),
        Err(refusal) => refused(gateway, &refusal),
    }
}

async fn json_body(body: axum::body::Body) -> Result<Value, Refusal> {
    http::parse_json(&http::body(body).await?)
}
