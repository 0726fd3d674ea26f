//! The REST API: `POST /api/{action}`, and `GET` with a query for reads.
//!
//! This module only translates. What a call may do is decided in [`procura_service::calls`].

mod openapi;
mod query;

use std::sync::{Arc, OnceLock};

use axum::body::Bytes;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use procura_rules::operation::OperationStatus;
use procura_rules::{Call, Channel, Code, Effect, Refusal};
use serde_json::{Map, Value, json};

use crate::authenticate::{authenticate, call_body};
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
    let (headers, query, tool) =
        (&parts.headers, parts.uri.query().unwrap_or_default(), gateway.catalog().tool(&action));
    // Links are followed by previews and crawlers, so GET changes nothing.
    let reads = tool.is_none_or(|tool| tool.changes == Effect::None);
    let (mut status, mut _upload) = (None, None);
    let mut malformed = |with: StatusCode, advice: &str| {
        status = Some(with);
        Err(Refusal::invalid_request(advice))
    };
    let arguments = match parts.method {
        Method::GET if reads => query::arguments(query, tool.map(|tool| &tool.input_schema)),
        // Ignoring it could drop an idempotency key.
        Method::POST if !query.is_empty() => {
            Err(Refusal::invalid_request("POST takes no query. Put every argument in the JSON body."))
        }
        Method::POST => match call_body(&gateway, &parts, &who, body).await {
            Ok((bytes, _)) if bytes.is_empty() => Ok(json!({})),
            Ok(_) if !http::has_type(headers, "application/json") => {
                malformed(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Send Content-Type: application/json.")
            }
            Ok((bytes, place)) => {
                _upload = place;
                http::parse_json(&bytes)
            }
            Err(refusal) => Err(refusal),
        },
        _ => malformed(
            StatusCode::METHOD_NOT_ALLOWED,
            "Use POST, with the arguments as a JSON body. Only reads answer GET too.",
        ),
    };
    let arguments = if reads { arguments } else { arguments.map(|arguments| with_key(arguments, headers)) };
    let call = Call { channel: Channel::Rest, action, arguments, approval: pap::approval_in(headers) };
    match (gateway.node.calls.call(&mut who, &call).await, status) {
        // A client that looks no further than 200 must not take an unknown outcome for a payment.
        (Ok(result), _) if !reads && is_under_way(&result) => {
            (StatusCode::ACCEPTED, Json(result)).into_response()
        }
        (Ok(result), _) => Json(result).into_response(),
        (Err(refusal), Some(status)) if refusal.code() == Code::InvalidRequest => {
            (status, [(header::ALLOW, if reads { "GET, POST" } else { "POST" })], Json(refusal.body()))
                .into_response()
        }
        (Err(refusal), _) => match proof_headers(&gateway, &who.caller, &refusal).await {
            // To a Personal Agent, 401 means that it must sign in again (PAP 7).
            Ok(headers) if refusal.wanted_proof().is_some() && who.caller.session.is_some() => {
                (StatusCode::FORBIDDEN, headers, Json(refusal.body())).into_response()
            }
            Ok(headers) => (headers, refused(&gateway, &refusal)).into_response(),
            Err(outage) => refused(&gateway, &outage),
        },
    }
}

async fn not_found() -> Response {
    let refusal =
        Refusal::invalid_request("Call /api/ followed by an action's name. /openapi.json lists them.");
    (status_of(&refusal), Json(refusal.body())).into_response()
}

/// The `Idempotency-Key` header stands for the argument. Its draft writes the value in quotes; most clients do not.
fn with_key(mut arguments: Value, headers: &HeaderMap) -> Value {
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

fn is_under_way(report: &Map<String, Value>) -> bool {
    report
        .get("status")
        .is_some_and(|status| OperationStatus::UNDER_WAY.iter().any(|each| status == each.as_str()))
}
