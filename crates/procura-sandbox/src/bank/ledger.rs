//! Every movement that the bank made: the ground truth for tests.

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::{Bank, CURRENCY};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LedgerEntry {
    pub id: String,
    pub from_account: String,
    /// The payee's id, or the account's for a transfer.
    pub to: String,
    /// A decimal string, without the fee.
    pub amount: String,
    pub currency: String,
}

pub(super) fn append(ledger: &mut Vec<LedgerEntry>, from_account: &str, to: &str, minor_units: i64) {
    let sign = if minor_units < 0 { "-" } else { "" };
    let cents = minor_units.unsigned_abs();
    ledger.push(LedgerEntry {
        id: format!("led-{}", ledger.len() + 1),
        from_account: from_account.to_owned(),
        to: to.to_owned(),
        amount: format!("{sign}{}.{:02}", cents / 100, cents % 100),
        currency: CURRENCY.into(),
    });
}

impl Bank {
    pub fn payments_made(&self) -> usize {
        self.state().payments.len()
    }

    /// Oldest first.
    pub fn ledger(&self) -> Vec<LedgerEntry> {
        self.state().ledger.clone()
    }
}

pub(super) fn routes() -> Router<Bank> {
    Router::new().route("/ledger", get(async |State(bank): State<Bank>| Json(bank.ledger())))
}
