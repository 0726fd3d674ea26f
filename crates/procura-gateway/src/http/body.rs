//! Reading a request's body, within bounds of size and time.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::HeaderMap;
use http_body_util::BodyExt;
use procura_rules::{Code, Refusal};
use procura_service::params::Params;
use serde_json::Value;

pub(crate) const MAX_BYTES: usize = 64 << 10;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Whether a body that declares this length can only be an upload.
pub(crate) fn is_large(declared_bytes: u64) -> bool {
    declared_bytes > MAX_BYTES as u64
}

pub(crate) async fn body(body: Body) -> Result<Bytes, Refusal> {
    read(body, MAX_BYTES, TIMEOUT).await
}

pub(crate) async fn read(mut body: Body, max_bytes: usize, timeout: Duration) -> Result<Bytes, Refusal> {
    let too_large = || {
        Refusal::new(Code::TooLarge, format!("The body is larger than {} KiB. Send less.", max_bytes >> 10))
    };
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(too_large());
    }
    let cut_off = || {
        Refusal::invalid_request(format!("The body did not arrive whole within {timeout:?}. Send it again."))
    };
    // Each piece is copied as it comes. Kept as it is, one byte could hold on to a whole buffer of the connection's.
    let gather = async {
        let mut whole = Vec::with_capacity(usize::try_from(body.size_hint().lower()).unwrap_or(0));
        while let Some(frame) = body.frame().await {
            let piece = frame.map_err(|_| cut_off())?.into_data().unwrap_or_default();
            if piece.len() > max_bytes - whole.len() {
                return Err(too_large());
            }
            whole.extend_from_slice(&piece);
        }
        Ok(whole.into())
    };
    tokio::time::timeout(timeout, gather).await.map_err(|_| cut_off())?
}

/// The parameters of a posted form.
pub(crate) async fn form(headers: &HeaderMap, sent: Body) -> Result<Params, Refusal> {
    if !super::has_type(headers, "application/x-www-form-urlencoded") {
        return Err(Refusal::invalid_request("Send the parameters as application/x-www-form-urlencoded."));
    }
    Ok(Params::parse(&body(sent).await?))
}

pub(crate) fn parse_json(bytes: &[u8]) -> Result<Value, Refusal> {
    procura_formats::json::strict(bytes)
        .map_err(|cause| Refusal::invalid_request(format!("The body cannot be read: {cause}")))
}
