//! Nothing leaves the back office with a character that hides text or changes its direction. Records hold what agents
//! and the bank's API wrote, and staff and their programs must see all of that for what it is.

use axum::body::{Body, to_bytes};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use procura_rules::record::{escape_deceptive, escape_invisible};

/// Far above any page or reply, since every list in them is bounded.
const MAX_BYTES: usize = 64 << 20;

pub(super) async fn escape_hidden_text(response: Response) -> Response {
    let media_type =
        response.headers().get(header::CONTENT_TYPE).map(|value| value.as_bytes()).unwrap_or_default();
    let escape = match media_type {
        // A download must stay as the bank signed it, and was escaped when it was made.
        _ if response.headers().contains_key(header::CONTENT_DISPOSITION) => return response,
        _ if media_type.starts_with(b"application/json") => escape_invisible,
        _ if media_type.starts_with(b"text/html") => escape_deceptive,
        _ => return response,
    };
    let (mut head, body) = response.into_parts();
    match to_bytes(body, MAX_BYTES).await {
        Ok(bytes) => {
            head.headers.remove(header::CONTENT_LENGTH);
            Response::from_parts(head, Body::from(escape(&String::from_utf8_lossy(&bytes))))
        }
        Err(error) => {
            tracing::error!(%error, "a back-office reply could not be sent");
            StatusCode::INTERNAL_SERVER_ERROR.into_response()
        }
    }
}
