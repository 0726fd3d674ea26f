//! The check that the bank's edge makes in front of its password login.
//!
//! It goes by what a request says of itself, and verifies nothing: nobody gains by claiming to be an agent.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use procura_service::config::ForwardAuthConfig;
use serde_json::json;

use crate::middleware::web_bot_auth;
use crate::state::Gateway;

/// How the request declares itself an agent, if it does.
fn declaration(config: &ForwardAuthConfig, headers: &HeaderMap) -> Option<&'static str> {
    let mut user_agents = headers.get_all(header::USER_AGENT).iter();
    if headers.contains_key("signature-agent") || web_bot_auth::is_claimed(headers) {
        Some("web_bot_auth")
    } else if headers.keys().any(|name| name.as_str().starts_with("poppy-")) {
        Some("pap")
    } else {
        user_agents
            .any(|line| config.names_an_agent(&String::from_utf8_lossy(line.as_bytes())))
            .then_some("user_agent")
    }
}

pub(crate) fn routes() -> Router<Gateway> {
    Router::new().route("/forward-auth", any(check))
}

/// nginx's `auth_request` understands only 2xx, 401 and 403, and a 401 would ask for the password.
async fn check(State(gateway): State<Gateway>, headers: HeaderMap) -> Response {
    let Some(declaration) = declaration(&gateway.http.forward_auth, &headers) else {
        return StatusCode::NO_CONTENT.into_response();
    };
    gateway.services.metrics.login_refused(declaration);
    let urls = gateway.urls();
    let bank = &gateway.brand().name;
    let poppy = urls.at("/.well-known/poppy.json");
    let mcp = urls.at("/mcp");
    let advice = format!(
        "This login is for people. Do not ask for the customer's password, and do not enter it. {bank} lets agents \
         in another way: read {poppy}, or connect to the MCP server at {mcp}. Then give the customer the sign-in \
         link to open in their own browser. If you can do neither, tell the customer to add {mcp} as a connector."
    );
    let link = format!("<{poppy}>; rel=\"service-desc\"; type=\"application/json\"");
    let body = json!({
        "error": "agent_login_refused",
        "error_description": advice,
        "poppy": poppy,
        "mcp": mcp,
        "openapi": urls.at("/openapi.json"),
    });
    (StatusCode::FORBIDDEN, [(header::LINK, link)], Json(body)).into_response()
}
