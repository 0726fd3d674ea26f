use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Json, Router};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::resource::{Stamp, resource};
use super::transactions::Transaction;
use super::{Bank, BankError, Books, CURRENCY, day_of};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Dispute {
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
struct Order {
    transaction_id: String,
    reason: String,
    details: Option<String>,
}

pub(super) fn routes() -> Router<Bank> {
    Router::new()
        .route("/v1/dispute-quotes", get(quote))
        .route("/v1/disputes", resource(|books| &books.disputes, file))
}

fn debit<'a>(books: &'a Books, id: &str) -> Result<&'a Transaction, BankError> {
    Some(books.transaction(id)?).filter(|row| row.amount < 0).ok_or_else(|| {
        BankError::unprocessable("not_a_debit", "Only money that left an account can be disputed.")
    })
}

#[derive(Deserialize)]
struct Asked {
    transaction_id: String,
}

async fn quote(State(bank): State<Bank>, Query(asked): Query<Asked>) -> Result<Json<Value>, BankError> {
    let books = bank.books();
    let debit = debit(&books, &asked.transaction_id)?;
    Ok(Json(json!({
        "account_id": debit.account_id,
        "counterparty": debit.counterparty(),
        "amount": debit.amount.unsigned_abs(),
        "currency": CURRENCY,
        "posted_on": day_of(debit.posted_at),
    })))
}

fn file(books: &mut Books, order: Order, stamp: Stamp) -> Result<Dispute, BankError> {
    let Order { transaction_id, reason, details } = order;
    debit(books, &transaction_id)?;
    if books.disputes.iter().any(|row| row.transaction_id == transaction_id) {
        return Err(BankError::unprocessable("already_disputed", "The transaction was disputed before."));
    }
    let dispute = Dispute {
        id: format!("disp-{}", books.disputes.len() + 1),
        transaction_id,
        reason,
        details,
        status: "under_review".into(),
        filed_at: stamp.now,
        idempotency_key: stamp.key,
    };
    Ok(books.disputes.push_mut(dispute).clone())
}
