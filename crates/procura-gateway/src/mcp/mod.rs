//! MCP over Streamable HTTP. Each request stands alone and gets one JSON reply: no session, no stream.
//!
//! This module only translates. What a call may do is decided in [`Gateway::call`].

mod call;
mod describe;
mod message;
mod revision;

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use procura_rules::{Channel, Refusal};
use serde_json::json;

use self::describe::ToolList;
use self::message::{Error, Request};
use self::revision::Revision;
use crate::{Gateway, http};

pub(crate) fn routes() -> Router<Gateway> {
    let tools = Arc::new(OnceLock::new());
    let serve = move |State(gateway): State<Gateway>, headers: HeaderMap, body: Body| async move {
        let tools = tools.get_or_init(|| ToolList::new(gateway.catalog()));
        match read(&gateway, &headers, body).await {
            Ok(request) => {
                let id = request.id.clone();
                answer(&gateway, tools, &headers, request).await.unwrap_or_else(|error| error.reply(id))
            }
            Err(reply) => *reply,
        }
    };
    Router::new().route("/mcp", post(serve).fallback(only_post))
}

/// Streamable HTTP: a server with no stream and no session answers GET and DELETE with 405.
async fn only_post() -> Response {
    let advice = "Send each message with POST. This server keeps no session and opens no stream.";
    Error::invalid_request(advice).with_status(StatusCode::METHOD_NOT_ALLOWED).reply(None)
}

async fn read(gateway: &Gateway, headers: &HeaderMap, body: Body) -> Result<Request, Box<Response>> {
    let unread = |error: Error| Box::new(error.reply(None));
    check_transport(gateway, headers).map_err(unread)?;
    let bytes = http::body(body).await.map_err(|refusal| unread(Error::refused(gateway, &refusal)))?;
    Request::parse(&bytes).map_err(|(id, error)| Box::new(error.reply(id)))
}

fn check_transport(gateway: &Gateway, headers: &HeaderMap) -> Result<(), Error> {
    let refuse = |status, advice| Err(Error::invalid_request(advice).with_status(status));
    // Streamable HTTP, "Security": an Origin that is present and invalid gets 403.
    let mut origins = headers.get_all(header::ORIGIN).iter();
    if !origins.all(|origin| origin.to_str().is_ok_and(|origin| gateway.allows_origin(origin))) {
        return refuse(StatusCode::FORBIDDEN, "Pages at this origin may not call. Ask the bank to list it.");
    }
    if !http::has_type(headers, "application/json") {
        return refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Send Content-Type: application/json.");
    }
    if !accepts_json(headers) {
        return refuse(StatusCode::NOT_ACCEPTABLE, "Replies are JSON. Add application/json to Accept.");
    }
    Ok(())
}

fn accepts_json(headers: &HeaderMap) -> bool {
    let lists = headers.get_all(header::ACCEPT).iter().filter_map(|list| list.to_str().ok());
    let mut ranges = lists.flat_map(|list| list.split([',', ';'])).map(str::trim);
    let json = ["application/json", "application/*", "*/*"];
    !headers.contains_key(header::ACCEPT)
        || ranges.any(|range| json.iter().any(|json| json.eq_ignore_ascii_case(range)))
}

async fn answer(
    gateway: &Gateway,
    tools: &ToolList,
    headers: &HeaderMap,
    request: Request,
) -> Result<Response, Error> {
    let revision = Revision::of(headers, &request)?;
    let Request { id, method, params } = request;
    let Some(id) = id else {
        // No notification changes anything here, and a cancelled call is still performed at most once.
        check_caller(gateway, headers).await?;
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    if method == "tools/call" {
        return call::answer(gateway, headers, revision, &id, params).await;
    }
    check_caller(gateway, headers).await?;
    match (method.as_str(), revision.has_handshake()) {
        ("initialize", true) => Ok(revision.reply(&id, describe::initialize(gateway, &params)?)),
        ("ping", true) => Ok(revision.reply(&id, json!({}))),
        ("server/discover", false) => Ok(revision.reply(&id, describe::discover(gateway))),
        ("tools/list", _) => Ok(revision.reply(&id, tools.page(&params)?)),
        // Before 2026, a 404 tells the client that its session has ended.
        (_, true) => Err(Error::method_not_found()),
        (_, false) => Err(Error::method_not_found().with_status(StatusCode::NOT_FOUND)),
    }
}

/// Signed out, a client may look around only if there is something that it could then call.
async fn check_caller(gateway: &Gateway, headers: &HeaderMap) -> Result<(), Error> {
    match gateway.check_token(headers, Channel::Mcp).await {
        Ok(true) => Ok(()),
        Ok(false) if gateway.catalog().tools().iter().any(|tool| !tool.signed_in) => Ok(()),
        Ok(false) => Err(Error::refused(gateway, &Refusal::sign_in_required())),
        Err(refusal) => Err(Error::refused(gateway, &refusal)),
    }
}
