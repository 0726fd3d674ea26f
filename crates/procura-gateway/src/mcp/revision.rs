//! Which revision of MCP a request speaks, and what that revision asks of requests and results.

use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use serde_json::{Value, json};

use super::message::{self, RpcError, RpcId, RpcParams, RpcRequest};
use crate::http;

const VERSION_HEADER: &str = "MCP-Protocol-Version";
const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

/// A revision of the MCP specification that the gateway speaks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum McpRevision {
    July2026,
    November2025,
    June2025,
}

impl McpRevision {
    pub(super) const ALL: [Self; 3] = [Self::July2026, Self::November2025, Self::June2025];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::July2026 => "2026-07-28",
            Self::November2025 => "2025-11-25",
            Self::June2025 => "2025-06-18",
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|revision| revision.name() == name)
    }

    /// Whether a client opens with `initialize`, rather than describing itself in every request.
    pub(super) fn has_handshake(self) -> bool {
        self != Self::July2026
    }

    /// The revision that a request speaks, once its headers are checked against its body.
    pub(super) fn of(headers: &HeaderMap, request: &RpcRequest) -> Result<Self, RpcError> {
        let in_header = http::only(headers, VERSION_HEADER);
        let in_body = meta(&request.params, VERSION).and_then(Value::as_str);
        let unreadable = in_header.is_none() && headers.contains_key(VERSION_HEADER);
        if unreadable || in_body.is_some_and(|in_body| Some(in_body) != in_header) {
            return Err(RpcError::header_mismatch(VERSION_HEADER, "the version in `_meta`"));
        }
        // A 2025 client has no version to send before `initialize` has answered.
        let Some(name) = in_header else { return Ok(Self::June2025) };
        let revision = Self::named(name).ok_or_else(|| {
            let data = json!({ "supported": Self::ALL.map(Self::name), "requested": name });
            RpcError::unsupported_revision().with_data(data)
        })?;
        // 2026-07-28 defines neither headers nor metadata for a notification.
        if !revision.has_handshake() && request.id.is_some() {
            check_mirrored_headers(headers, request)?;
            if in_body.is_none() || !capabilities(&request.params).is_some_and(Value::is_object) {
                let advice = format!("`params._meta` must hold \"{VERSION}\" and \"{CAPABILITIES}\".");
                return Err(RpcError::invalid_params(advice).with_status(StatusCode::BAD_REQUEST));
            }
        }
        Ok(revision)
    }

    /// A finished result. Since 2026 it says so, and names the server.
    pub(super) fn reply(self, id: &RpcId, result: impl Serialize) -> Response {
        self.reply_with(id, ResultType::Complete, None, result)
    }

    pub(super) fn reply_with(
        self,
        id: &RpcId,
        stage: ResultType,
        challenge: Option<&str>,
        result: impl Serialize,
    ) -> Response {
        let described = !self.has_handshake();
        let meta = ResultMeta { server: described.then_some(SERVER), challenge: challenge.map(|one| [one]) };
        let meta = (described || challenge.is_some()).then_some(meta);
        message::result(id, ResultEnvelope { stage: described.then_some(stage), meta, result })
    }
}

pub(super) fn capabilities(params: &RpcParams) -> Option<&Value> {
    meta(params, CAPABILITIES)
}

fn meta<'a>(params: &'a RpcParams, key: &str) -> Option<&'a Value> {
    params.get("_meta")?.get(key)
}

/// Streamable HTTP, "Server Validation": a proxy may act on these headers, so they must match the body.
fn check_mirrored_headers(headers: &HeaderMap, request: &RpcRequest) -> Result<(), RpcError> {
    if http::only(headers, "Mcp-Method") != Some(&request.method) {
        return Err(RpcError::header_mismatch("Mcp-Method", "`method`"));
    }
    if request.method == "tools/call"
        && let Some(Value::String(name)) = request.params.get("name")
        && !http::only(headers, "Mcp-Name").is_some_and(|sent| spells(sent, name))
    {
        return Err(RpcError::header_mismatch("Mcp-Name", "`params.name`"));
    }
    Ok(())
}

/// Whether a header has this value, either plainly or in base64 (Streamable HTTP, "Value Encoding").
fn spells(sent: &str, value: &str) -> bool {
    match sent.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
        Some(encoded) => STANDARD.decode(encoded).is_ok_and(|decoded| decoded == value.as_bytes()),
        None => sent == value,
    }
}

/// Whether a result is final, or asks the client for input first.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ResultType {
    Complete,
    InputRequired,
}

/// The server's name and version, as MCP reports them.
#[derive(Serialize)]
pub(super) struct ServerInfo {
    name: &'static str,
    version: &'static str,
}

pub(super) const SERVER: ServerInfo = ServerInfo { name: "procura", version: env!("CARGO_PKG_VERSION") };

/// A result, with the members that its revision adds to every result.
#[derive(Serialize)]
struct ResultEnvelope<'a, T> {
    #[serde(rename = "resultType", skip_serializing_if = "Option::is_none")]
    stage: Option<ResultType>,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<ResultMeta<'a>>,
    #[serde(flatten)]
    result: T,
}

/// The `_meta` member of a result.
#[derive(Serialize)]
struct ResultMeta<'a> {
    #[serde(rename = "io.modelcontextprotocol/serverInfo", skip_serializing_if = "Option::is_none")]
    server: Option<ServerInfo>,
    #[serde(rename = "mcp/www_authenticate", skip_serializing_if = "Option::is_none")]
    challenge: Option<[&'a str; 1]>,
}
