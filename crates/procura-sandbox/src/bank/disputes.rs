use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Json, Router};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::resource::{WriteContext, resource};
use super::transactions::Transaction;
use super::{Bank, BankError, BankState, CURRENCY, day_of};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct BankDispute {
    id: String,
    transaction_id: String,
    reason: String,
    details: Option<String>,
    status: String,
    filed_at: Timestamp,
    idempotency_key: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewDispute {
    transaction_id: String,
    reason: String,
    details: Option<String>,
}

pub(super) fn routes() -> Router<Bank> {
    Router::new()
        .route("/v1/dispute-quotes", get(quote))
        .route("/v1/disputes", resource(|state| &state.disputes, file))
}

fn debit<'a>(state: &'a BankState, id: &str) -> Result<&'a Transaction, BankError> {
    Some(state.transaction(id)?).filter(|row| row.amount < 0).ok_or_else(|| {
        BankError::unprocessable("not_a_debit", "Only money that left an account can be disputed.")
    })
}

#[derive(Deserialize)]
struct DisputeQuery {
    transaction_id: String,
}

async fn quote(
    State(bank): State<Bank>,
    Query(asked): Query<DisputeQuery>,
) -> Result<Json<Value>, BankError> {
    let state = bank.state();
    let debit = debit(&state, &asked.transaction_id)?;
    Ok(Json(json!({
        "account_id": debit.account_id,
        "counterparty": debit.counterparty(),
        "amount": debit.amount.unsigned_abs(),
        "currency": CURRENCY,
        "posted_on": day_of(debit.posted_at),
    })))
}

fn file(state: &mut BankState, order: NewDispute, context: WriteContext) -> Result<BankDispute, BankError> {
    let NewDispute { transaction_id, reason, details } = order;
    debit(state, &transaction_id)?;
    if state.disputes.iter().any(|row| row.transaction_id == transaction_id) {
        return Err(BankError::unprocessable("already_disputed", "The transaction was disputed before."));
    }
    let dispute = BankDispute {
        id: format!("disp-{}", state.disputes.len() + 1),
        transaction_id,
        reason,
        details,
        status: "under_review".into(),
        filed_at: context.now,
        idempotency_key: context.key,
    };
    Ok(state.disputes.push_mut(dispute).clone())
}
