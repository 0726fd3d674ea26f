//! Registering, listing and removing the keys in a customer's app.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use procura_formats::jose::PublicKey;
use procura_rules::app_key::AppKey;
use procura_rules::operation::{Operation, Withdrawal};
use serde::Deserialize;
use serde_json::{Value, json};

use super::customer;
use crate::Gateway;
use crate::back_office::failure::{Failure, read};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Registration {
    jwk: PublicKey,
}

fn describe(key: &AppKey) -> Value {
    json!({ "key_id": key.id(), "jwk": key.key, "added_at": key.added_at })
}

pub(super) async fn list(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
) -> Result<Json<Value>, Failure> {
    let keys = gateway.store.read().await?.app_keys(&customer(id)?).await?;
    Ok(Json(json!({ "keys": keys.iter().map(describe).collect::<Vec<_>>() })))
}

/// Registering a key again changes nothing, so a caller may retry.
pub(super) async fn register(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    body: Body,
) -> Result<(StatusCode, Json<Value>), Failure> {
    let (customer, Registration { jwk }) = (customer(id)?, read(body).await?);
    let mut tx = gateway.store.begin(&customer).await?;
    let existing = tx.app_keys(&customer).await?;
    if let Some(known) = existing.iter().find(|known| known.key == jwk) {
        // It may have been added earlier in this very batch, which is not yet on disk.
        tx.commit().await?;
        return Ok((StatusCode::OK, Json(describe(known))));
    }
    let key = AppKey::enrol(customer, jwk, &existing, gateway.clock.now())?;
    tx.add_app_key(&key).await?;
    tx.commit().await?;
    Ok((StatusCode::CREATED, Json(describe(&key))))
}

pub(super) async fn remove(
    State(gateway): State<Gateway>,
    Path((id, key_id)): Path<(String, String)>,
) -> Result<StatusCode, Failure> {
    let missing = || Failure::not_found("This customer has no such key.");
    let (customer, key_id) = (customer(id)?, key_id.parse().map_err(|_| missing())?);
    let mut tx = gateway.store.begin_urgent(&customer).await?;
    let was_there = tx.remove_app_key(&customer, key_id, gateway.clock.now()).await?;
    let signed_with_it = |operation: &Operation| operation.app_key() == Some(key_id);
    gateway.withdraw(&mut tx, &customer, Withdrawal::KeyRemoved, signed_with_it).await?;
    tx.commit().await?;
    was_there.then_some(StatusCode::NO_CONTENT).ok_or_else(missing)
}
