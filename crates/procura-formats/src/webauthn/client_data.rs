//! What the browser says about the request (section 5.8.1).

use serde::Deserialize;

use super::WebAuthnError;
use crate::{Digest, json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientData {
    r#type: String,
    challenge: String,
    origin: String,
    cross_origin: Option<bool>,
    top_origin: Option<String>,
}

/// Checks that the browser made this kind of request, for our challenge and on our origin (section 7.1, steps 5 to 11;
/// section 7.2, steps 8 to 14).
pub(super) fn check(bytes: &[u8], kind: &str, challenge: &Digest, origin: &str) -> Result<(), WebAuthnError> {
    // The specification's "UTF-8 decode" drops a byte order mark.
    let data = json::strict(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
        .ok()
        .filter(serde_json::Value::is_object)
        .and_then(|value| ClientData::deserialize(value).ok())
        .ok_or(WebAuthnError::Malformed("client data"))?;
    if data.r#type != kind {
        return Err(WebAuthnError::WrongType);
    }
    if data.challenge != challenge.to_string() {
        return Err(WebAuthnError::WrongChallenge);
    }
    if data.origin != origin {
        return Err(WebAuthnError::WrongOrigin);
    }
    // Our pages are never framed, so a framed request showed the customer something else.
    if data.cross_origin == Some(true) || data.top_origin.is_some() {
        return Err(WebAuthnError::CrossOrigin);
    }
    Ok(())
}
