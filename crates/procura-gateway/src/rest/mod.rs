//! The REST API: `POST /api/{action}`, and `GET` with a query for reads.
//!
//! This module only translates. What a call may do is decided in [`procura_service::calls`].

mod openapi;
mod query;

use std::sync::{Arc, OnceLock};

use axum::body::{Body, Bytes};
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use procura_rules::operation::OperationStatus;
use procura_rules::{Call, Channel, Code, Effect, Refusal, Tool};
use procura_service::authentication::AuthenticatedCaller;
use procura_service::limits::InFlightGuard;
use serde_json::{Value, json};

use crate::authenticate::authenticate;
use crate::call_body::{CallBody, call_body};
use crate::http::{self, status_of};
use crate::pap;
use crate::refusals::refused;
use crate::state::Gateway;
use crate::x401::proof_headers;

pub(crate) fn routes() -> Router<Gateway> {
    Router::new().route("/api/{*action}", any(serve)).route("/api/", any(not_found))
}

pub(crate) fn documents() -> Router<Gateway> {
    let document = Arc::new(OnceLock::new());
    let describe = move |State(gateway): State<Gateway>| async move {
        let document = document.get_or_init(|| Bytes::from(openapi::document(&gateway).to_string()));
        ([(header::CONTENT_TYPE, "application/json")], document.clone())
    };
    Router::new().route("/openapi.json", get(describe))
}

async fn serve(
    State(gateway): State<Gateway>,
    action: Result<Path<String>, PathRejection>,
    request: Request,
) -> Response {
    let (parts, body) = request.into_parts();
    let Ok(Path(action)) = action else { return not_found().await };
    let mut who = match authenticate(&gateway, &parts, Channel::Rest).await {
        Ok(who) => who,
        Err(refusal) => return refused(&gateway, &refusal),
    };
    let tool = gateway.catalog().tool(&action);
    let is_read = tool.is_none_or(|tool| tool.changes == Effect::None);

    let ReceivedArguments { mut arguments, malformed_status, _upload_slot } = match parts.method {
        // Links are followed by previews and crawlers, so GET changes nothing.
        Method::GET if is_read => {
            let query = parts.uri.query().unwrap_or_default();
            ReceivedArguments::of(query::arguments(query))
        }
        Method::POST => read_posted(&gateway, &parts, &who, body).await,
        _ => ReceivedArguments::malformed(
            StatusCode::METHOD_NOT_ALLOWED,
            "Use POST, with the arguments as a JSON body. Only reads answer GET too.",
        ),
    };
    if tool.is_some_and(Tool::takes_idempotency_key) {
        arguments = arguments.map(|arguments| with_idempotency_key(arguments, &parts.headers));
    }

    let call = Call { channel: Channel::Rest, action, arguments, approval: pap::approval_in(&parts.headers) };
    match (gateway.node.calls.call(&mut who, &call).await, malformed_status) {
        // A client that looks no further than 200 must not take an unknown outcome for a payment.
        (Ok(result), _)
            if !is_read && result.operation_status().is_some_and(OperationStatus::is_under_way) =>
        {
            (StatusCode::ACCEPTED, Json(result.into_json())).into_response()
        }
        (Ok(result), _) => Json(result.into_json()).into_response(),
        (Err(refusal), Some(status)) if refusal.code() == Code::InvalidRequest => {
            let allowed_methods = if is_read { "GET, POST" } else { "POST" };
            (status, [(header::ALLOW, allowed_methods)], Json(refusal.body())).into_response()
        }
        (Err(refusal), _) => refusal_response(&gateway, &who, &refusal).await,
    }
}

/// What could be read of a call's arguments. An unreadable request still becomes a call, so that it is recorded.
struct ReceivedArguments<'g> {
    arguments: Result<Value, Refusal>,
    /// The status to use in place of 400, where HTTP has a more exact one.
    malformed_status: Option<StatusCode>,
    /// Counts a large body against the limit on uploads until the call is answered.
    _upload_slot: Option<InFlightGuard<'g>>,
}

impl ReceivedArguments<'_> {
    fn of(arguments: Result<Value, Refusal>) -> Self {
        Self { arguments, malformed_status: None, _upload_slot: None }
    }

    fn malformed(status: StatusCode, advice: &str) -> Self {
        Self { malformed_status: Some(status), ..Self::of(Err(Refusal::invalid_request(advice))) }
    }
}

async fn read_posted<'g>(
    gateway: &'g Gateway,
    parts: &Parts,
    who: &AuthenticatedCaller,
    body: Body,
) -> ReceivedArguments<'g> {
    // Ignoring a query could drop an idempotency key.
    if parts.uri.query().is_some_and(|query| !query.is_empty()) {
        let advice = "POST takes no query. Put every argument in the JSON body.";
        return ReceivedArguments::of(Err(Refusal::invalid_request(advice)));
    }
    match call_body(gateway, parts, who, body).await {
        Ok(body) if body.bytes.is_empty() => ReceivedArguments::of(Ok(json!({}))),
        Ok(_) if !http::has_type(&parts.headers, "application/json") => ReceivedArguments::malformed(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "Send Content-Type: application/json.",
        ),
        Ok(CallBody { bytes, upload_slot }) => {
            ReceivedArguments { _upload_slot: upload_slot, ..ReceivedArguments::of(http::parse_json(&bytes)) }
        }
        Err(refusal) => ReceivedArguments::of(Err(refusal)),
    }
}

/// The response for a refused call, with a request for an identity proof if the refusal wants one.
async fn refusal_response(gateway: &Gateway, who: &AuthenticatedCaller, refusal: &Refusal) -> Response {
    match proof_headers(gateway, &who.caller, refusal).await {
        // To a Personal Agent, 401 means that it must sign in again (PAP 7).
        Ok(headers) if refusal.wanted_proof().is_some() && who.caller.session.is_some() => {
            (StatusCode::FORBIDDEN, headers, Json(refusal.body())).into_response()
        }
        Ok(headers) => (headers, refused(gateway, refusal)).into_response(),
        Err(outage) => refused(gateway, &outage),
    }
}

async fn not_found() -> Response {
    let refusal =
        Refusal::invalid_request("Call /api/ followed by an action's name. /openapi.json lists them.");
    (status_of(&refusal), Json(refusal.body())).into_response()
}

/// The `Idempotency-Key` header stands for the argument. Its draft writes the value in quotes; most clients do not.
fn with_idempotency_key(mut arguments: Value, headers: &HeaderMap) -> Value {
    if let (Some(key), Some(members)) = (http::joined(headers, "idempotency-key"), arguments.as_object_mut())
    {
        let sent = members.entry("idempotency_key").or_insert(Value::Null);
        // With both, the argument decides: some HTTP libraries add a header of their own to each request.
        if sent.is_null() {
            *sent = key.trim_matches('"').into();
        }
    }
    arguments
}
