//! The API for the back end of the bank's own app. docs/reference/back-office.md describes it.

mod keys;
mod operations;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use axum::routing::{delete, get, post};
use procura_rules::CustomerId;
use procura_rules::agent::{Agent, Standing};
use serde_json::{Value, json};

use super::failure::Failure;
use super::{Doors, bears};
use crate::Gateway;

pub(super) fn routes(doors: &Arc<Doors>) -> Router<Gateway> {
    Router::new()
        .route("/customers/{customer}/app-keys", get(keys::list).post(keys::register))
        .route("/customers/{customer}/app-keys/{id}", delete(keys::remove))
        .route("/customers/{customer}/operations", get(operations::waiting))
        .route("/customers/{customer}/operations/{id}", get(operations::show))
        .route("/customers/{customer}/operations/{id}/approve", post(operations::approve))
        .route("/customers/{customer}/operations/{id}/decline", post(operations::decline))
        .route_layer(axum::middleware::from_fn_with_state(Arc::clone(doors), guard))
}

async fn guard(State(doors): State<Arc<Doors>>, request: Request, next: Next) -> Result<Response, Failure> {
    if !doors.app_token.is_some_and(|hash| bears(request.headers(), &hash)) {
        return Err(Failure::unauthorized("Send back_office.token as a bearer token."));
    }
    Ok(next.run(request).await)
}

fn customer(id: String) -> Result<CustomerId, Failure> {
    CustomerId::try_from(id).map_err(Failure::invalid)
}

/// An agent, as the bank's systems are told of it. The agent chose its own name.
pub(crate) fn describe(agent: &Agent, standing: &Standing) -> Value {
    json!({
        "id": agent.id,
        "claimed_name": agent.name,
        "proven_domain": agent.proven_domain(),
        "tier": standing.tier,
        "operator": standing.operator,
        "lei": standing.lei,
    })
}
