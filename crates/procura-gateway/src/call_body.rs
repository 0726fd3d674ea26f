//! Reading the body of an agent's call, which may be large if it is an upload.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::request::Parts;
use procura_formats::http_signature::ContentDigest;
use procura_rules::{Code, Refusal};
use procura_service::authentication::{AuthenticatedCaller, invalid_signature};
use procura_service::limits::InFlightGuard;

use crate::http;
use crate::http::body::{MAX_BYTES, read};
use crate::state::Gateway;

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// The body of a call.
pub(crate) struct CallBody<'g> {
    pub(crate) bytes: Bytes,
    /// Counts a large body against the limit on uploads. Keep it until the call is answered.
    pub(crate) upload_slot: Option<InFlightGuard<'g>>,
}

/// Reads a call's body. A large one needs a `Content-Length`, and a caller who holds a scope that takes files.
pub(crate) async fn call_body<'g>(
    gateway: &'g Gateway,
    parts: &Parts,
    who: &AuthenticatedCaller,
    body: Body,
) -> Result<CallBody<'g>, Refusal> {
    let access = http::is_large(body.size_hint().lower())
        .then(|| who.caller.check(&gateway.rules(), who.channel, gateway.now()))
        .transpose()?
        .flatten();
    let scopes = access.map(|access| access.scopes()).unwrap_or_default();
    let file_bytes =
        scopes.iter().filter_map(|scope| gateway.catalog().scope(scope)).map(|info| info.upload_bytes).max();
    let (Some(access), Some(file_bytes @ 1..)) = (access, file_bytes) else {
        let advice =
            "The body is larger than 64 KiB. Only an upload may be, with its scope and a Content-Length.";
        let read = http::body(body).await.map_err(|why| {
            if why.code() == Code::TooLarge { Refusal::new(Code::TooLarge, advice) } else { why }
        });
        return Ok(CallBody { bytes: read?, upload_slot: None });
    };

    let upload_slot = gateway.node.rates.allow_upload(&access.grant.customer)?;
    // Base64 with its lines wrapped adds a little under half.
    let bytes = read(body, MAX_BYTES + file_bytes + file_bytes / 2, UPLOAD_TIMEOUT).await?;
    if let Some(digest) = parts.extensions.get::<ContentDigest>() {
        digest.check(&bytes).map_err(invalid_signature)?;
    }
    Ok(CallBody { bytes, upload_slot: Some(upload_slot) })
}
