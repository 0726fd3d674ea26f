//! The bank's fraud system.

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Bank, BankError};

pub(super) fn routes() -> Router<Bank> {
    Router::new().route("/v1/screenings", post(screen))
}

#[derive(Deserialize)]
struct Screening {
    customer_id: String,
}

async fn screen(State(bank): State<Bank>, Json(asked): Json<Screening>) -> Result<Json<Value>, BankError> {
    let mut state = bank.state();
    state.customer(&asked.customer_id)?;
    let decision = if state.flagged_customers.contains(&asked.customer_id) { "refuse" } else { "allow" };
    Ok(Json(json!({ "decision": decision })))
}
