//! Dynamic client registration (RFC 7591). It proves nothing, so such an agent is anonymous.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use procura_rules::ClientId;
use procura_rules::limits::MONTH;
use serde::Serialize;

use super::client::{Client, ClientKeys, PRIVATE_KEY_JWT};
use super::error::OAuthError;
use super::token::GRANT_TYPES;
use crate::limits::Address;
use crate::{Gateway, http};

const MAX_KEPT_BYTES: usize = 16 << 10;

/// What was registered, which may be less than was asked for (RFC 7591 section 3.2.1).
#[derive(Serialize)]
pub(super) struct Registered {
    client_id: ClientId,
    client_id_issued_at: i64,
    client_name: String,
    redirect_uris: Vec<String>,
    token_endpoint_auth_method: &'static str,
    grant_types: [&'static str; GRANT_TYPES.len()],
    response_types: [&'static str; 1],
    dpop_bound_access_tokens: bool,
    #[serde(flatten)]
    keys: Option<ClientKeys>,
}

pub(super) async fn register(
    State(gateway): State<Gateway>,
    address: Address,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Registered>), OAuthError> {
    let invalid = |why: &str| {
        OAuthError::new("invalid_client_metadata", format!("This is not the metadata of RFC 7591: {why}."))
    };
    let bytes = http::body(body).await?;
    if !http::has_type(&headers, "application/json") {
        return Err(invalid("it must be sent as application/json"));
    }
    let metadata = http::document(&bytes).map_err(|why| invalid(&why))?;
    let client = Client::new(ClientId::random(), None, metadata)?;
    if serde_json::to_vec(&client).is_ok_and(|kept| kept.len() > MAX_KEPT_BYTES) {
        return Err(OAuthError::new(
            "invalid_client_metadata",
            "Its keys and addresses are over 16 KiB. Give a jwks_uri.",
        ));
    }
    gateway.rates.allow_registration(address)?;

    let now = gateway.clock.now();
    let mut tx = gateway.store.begin_on(None, None).await?;
    tx.add_client(&client.id, &client, now + MONTH).await?;
    tx.commit().await?;
    let registered = Registered {
        client_id: client.id,
        client_id_issued_at: now.as_second(),
        client_name: client.name,
        redirect_uris: client.redirect_uris,
        token_endpoint_auth_method: if client.confidential { PRIVATE_KEY_JWT } else { "none" },
        grant_types: GRANT_TYPES,
        response_types: ["code"],
        dpop_bound_access_tokens: client.needs_dpop,
        keys: client.keys,
    };
    Ok((StatusCode::CREATED, Json(registered)))
}
