//! The REST API: `POST /api/{action}`, and `GET` with a query for reads.
//!
//! This module only translates. What a call may do is decided in [`Gateway::call`].

mod openapi;
mod query;

use std::sync::{Arc, OnceLock};

use axum::body::{Body, Bytes};
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, RawQuery, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use procura_rules::operation::Status;
use procura_rules::{Call, Changes, Channel, Refusal};
use serde_json::{Map, Value, json};

use crate::{Gateway, http};

pub(crate) fn routes() -> Router<Gateway> {
    let document = Arc::new(OnceLock::new());
    let describe = move |State(gateway): State<Gateway>| async move {
        let document = document.get_or_init(|| Bytes::from(openapi::document(&gateway).to_string()));
        ([(header::CONTENT_TYPE, "application/json")], document.clone())
    };
    Router::new().route("/api/{*action}", any(serve)).route("/openapi.json", get(describe))
}

async fn serve(
    State(gateway): State<Gateway>,
    method: Method,
    action: Result<Path<String>, PathRejection>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let Ok(Path(action)) = action else {
        return malformed(StatusCode::BAD_REQUEST, "The path is not UTF-8. /openapi.json lists the actions.");
    };
    let query = query.unwrap_or_default();
    let tool = gateway.catalog().tool(&action);
    // Links are followed by previews and crawlers, so GET changes nothing.
    let reads = tool.is_none_or(|tool| tool.changes == Changes::None);
    let arguments = match method {
        Method::GET if reads => query::arguments(&query, tool.map(|tool| &tool.input_schema)),
        // Ignoring it could drop an idempotency key.
        Method::POST if !query.is_empty() => {
            Err(Refusal::invalid_request("POST takes no query. Put every argument in the JSON body."))
        }
        Method::POST => match http::body(body).await {
            Ok(bytes) if bytes.is_empty() => Ok(json!({})),
            Ok(_) if !http::has_type(&headers, "application/json") => {
                return malformed(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Send Content-Type: application/json.");
            }
            read => read.and_then(|bytes| parse(&bytes)),
        },
        _ => {
            let allow = [(header::ALLOW, if reads { "GET, POST" } else { "POST" })];
            let advice = "Use POST, with the arguments as a JSON body. Only reads answer GET too.";
            return (allow, malformed(StatusCode::METHOD_NOT_ALLOWED, advice)).into_response();
        }
    };
    let outcome = match arguments {
        Ok(arguments) => gateway.call(&headers, Call { channel: Channel::Rest, action, arguments }).await,
        Err(refusal) => Err(refusal),
    };
    match outcome {
        // A client that looks no further than 200 must not take an unknown outcome for a payment.
        Ok(result) if !reads && is_under_way(&result) => (StatusCode::ACCEPTED, Json(result)).into_response(),
        Ok(result) => Json(result).into_response(),
        Err(refusal) => refused(&gateway, &refusal),
    }
}

fn is_under_way(report: &Map<String, Value>) -> bool {
    report.get("status").is_some_and(|status| Status::UNDER_WAY.iter().any(|each| status == each.as_str()))
}

fn parse(bytes: &[u8]) -> Result<Value, Refusal> {
    procura_formats::json::strict(bytes)
        .map_err(|cause| Refusal::invalid_request(format!("The body cannot be read: {cause}")))
}

fn refused(gateway: &Gateway, refusal: &Refusal) -> Response {
    let challenge =
        gateway.challenge(refusal, Channel::Rest).map(|value| [(header::WWW_AUTHENTICATE, value)]);
    (status_of(refusal), challenge, Json(refusal.body())).into_response()
}

fn malformed(status: StatusCode, advice: &str) -> Response {
    (status, Json(Refusal::invalid_request(advice).body())).into_response()
}

pub(crate) fn status_of(refusal: &Refusal) -> StatusCode {
    StatusCode::from_u16(refusal.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}
