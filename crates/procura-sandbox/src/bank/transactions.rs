use axum::extract::{Path, Query, State};
use axum::routing::get;
use axum::{Json, Router};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Bank, BankError, BankState, CURRENCY, passes};

const DEFAULT_LIMIT: usize = 10;
const MAX_LIMIT: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Transaction {
    id: String,
    pub(super) account_id: String,
    /// The amount in minor units, which is negative when money left the account.
    pub(super) amount: i64,
    currency: String,
    description: String,
    pub(super) posted_at: Timestamp,
}

impl Transaction {
    /// The description, without a payment's memo.
    pub(super) fn counterparty(&self) -> &str {
        self.description.split_once(": ").map_or(&self.description, |(name, _memo)| name)
    }
}

impl BankState {
    pub(super) fn transaction(&self, id: &str) -> Result<&Transaction, BankError> {
        self.transactions.iter().find(|row| row.id == id).ok_or_else(|| BankError::not_found("transaction"))
    }
}

/// One row a day before `now`. They are history only, and not in the ledger.
pub(super) fn seed(now: Timestamp) -> Vec<Transaction> {
    let everyday = [
        ("Payroll", 210_000),
        ("Corner Grocer", -8_342),
        ("Electricity", -11_690),
        ("Coffee shop", -475),
        ("Bus pass", -6_400),
    ];
    let others = [
        ("sav-1001", "Interest", 3_115),
        ("sav-1001", "Deposit", 50_000),
        ("chk-1002", "Payroll", 180_000),
        ("chk-1002", "Bright Dental", -14_000),
        ("chk-1003", "Bookshop", -2_399),
        ("jnt-1003", "Water", -5_820),
    ];
    let checking = everyday.into_iter().cycle().take(25).map(|(text, amount)| ("chk-1001", text, amount));
    let mut rows = Vec::new();
    for (days_ago, (account, description, amount)) in (1..=31).rev().zip(others.into_iter().chain(checking)) {
        let posted_at = now.checked_sub(SignedDuration::from_hours(24 * days_ago)).unwrap_or(now);
        append(&mut rows, account, amount, description.to_owned(), posted_at);
    }
    rows
}

pub(super) fn append(
    rows: &mut Vec<Transaction>,
    account: &str,
    amount: i64,
    description: String,
    at: Timestamp,
) {
    rows.push(Transaction {
        id: format!("txn-{}", rows.len() + 1),
        account_id: account.to_owned(),
        amount,
        currency: CURRENCY.into(),
        description,
        posted_at: Timestamp::from_second(at.as_second()).unwrap_or(at),
    });
}

pub(super) fn routes() -> Router<Bank> {
    Router::new().route("/v1/transactions", get(page)).route("/v1/transactions/{id}", get(one))
}

async fn one(State(bank): State<Bank>, Path(id): Path<String>) -> Result<Json<Transaction>, BankError> {
    Ok(Json(bank.state().transaction(&id)?.clone()))
}

#[derive(Deserialize)]
struct TransactionQuery {
    account_id: Option<String>,
    limit: Option<usize>,
    /// The id of the last row of the page before, so that new rows do not shift the pages.
    cursor: Option<String>,
}

async fn page(
    State(bank): State<Bank>,
    Query(page): Query<TransactionQuery>,
) -> Result<Json<Value>, BankError> {
    let limit = page.limit.unwrap_or(DEFAULT_LIMIT);
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(BankError::invalid(format_args!("The limit is from 1 to {MAX_LIMIT}.")));
    }
    let state = bank.state();
    let mut newest_first = state.transactions.iter().rev();
    if let Some(cursor) = &page.cursor {
        newest_first
            .find(|row| row.id == *cursor)
            .ok_or_else(|| BankError::invalid("The cursor is unknown."))?;
    }
    let mut matching = newest_first.filter(|row| passes(&page.account_id, &row.account_id));
    let rows: Vec<&Transaction> = matching.by_ref().take(limit).collect();
    let next_cursor = matching.next().and(rows.last()).map(|row| &row.id);
    Ok(Json(json!({ "data": rows, "next_cursor": next_cursor })))
}
