//! What the bank is told about a customer, such as that a passkey was added.

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use procura_formats::json;
use serde_json::Value;

use super::{Bank, BankError, keep_newest};

const MAX_NOTICES: usize = 1_000;

impl Bank {
    /// The bodies of the last 1,000 notices, oldest first.
    pub fn notices(&self) -> Vec<Value> {
        self.state().notices.iter().cloned().collect()
    }
}

pub(super) fn routes() -> Router<Bank> {
    Router::new()
        .route("/v1/notices", post(receive))
        .route("/notices", get(async |State(bank): State<Bank>| Json(bank.notices())))
}

async fn receive(State(bank): State<Bank>, body: Bytes) -> Result<StatusCode, BankError> {
    // Strictly, because a notice nested too deep would make the bank's file unreadable.
    let notice = json::strict(&body).map_err(BankError::invalid)?;
    if !["customer_id", "event"].iter().all(|name| notice.get(name).is_some_and(Value::is_string)) {
        return Err(BankError::invalid("A notice needs the strings customer_id and event."));
    }
    bank.change(|state| {
        keep_newest(&mut state.notices, notice, MAX_NOTICES);
        Ok(StatusCode::NO_CONTENT)
    })
}
