//! Registering, listing and removing the keys in a customer's app.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use procura_formats::jose::PublicKey;
use procura_rules::app_key::AppKey;
use procura_service::customer_keys::AppKeyRegistration;
use serde::Deserialize;
use serde_json::{Value, json};

use super::customer;
use crate::back_office::api_error::{ApiError, read};
use crate::state::Gateway;

/// The body that registers an app key.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AppKeyBody {
    jwk: PublicKey,
}

fn describe(key: &AppKey) -> Value {
    json!({ "key_id": key.id(), "jwk": key.key, "added_at": key.added_at })
}

pub(super) async fn list(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
) -> Result<Json<Value>, ApiError> {
    let keys = gateway.services.customer_keys.app_keys(&customer(id)?).await?;
    Ok(Json(json!({ "keys": keys.iter().map(describe).collect::<Vec<_>>() })))
}

/// Registering a key again changes nothing, so a caller may retry.
pub(super) async fn register(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    body: Body,
) -> Result<(StatusCode, Json<Value>), ApiError> {
    let customer = customer(id)?;
    let AppKeyBody { jwk } = read(body).await?;
    match gateway.services.customer_keys.add_app_key(customer, jwk).await? {
        AppKeyRegistration::Added(key) => Ok((StatusCode::CREATED, Json(describe(&key)))),
        AppKeyRegistration::Known(key) => Ok((StatusCode::OK, Json(describe(&key)))),
        AppKeyRegistration::Refused(error) => Err(error.into()),
    }
}

pub(super) async fn remove(
    State(gateway): State<Gateway>,
    Path((id, key_id)): Path<(String, String)>,
) -> Result<StatusCode, ApiError> {
    let missing = || ApiError::not_found("This customer has no such key.");
    let customer = customer(id)?;
    let key_id = key_id.parse().map_err(|_| missing())?;
    let was_there = gateway.services.customer_keys.remove_app_key(&customer, key_id).await?;
    was_there.then_some(StatusCode::NO_CONTENT).ok_or_else(missing)
}
