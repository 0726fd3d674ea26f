//! Every movement that the bank made: the ground truth for tests.

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::{Bank, CURRENCY};

/// One movement of money that the bank made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LedgerEntry {
    /// The entry's id, such as `led-1`.
    pub id: String,
    /// The id of the account that the money left.
    pub from_account: String,
    /// The payee's id, or the account's for a transfer.
    pub to: String,
    /// The amount as a decimal string, without the fee.
    pub amount: String,
    /// The ISO 4217 code of the currency.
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
    /// How many payments to payees the bank has made. Transfers do not count.
    pub fn payments_made(&self) -> usize {
        self.state().payments.len()
    }

    /// Every movement of money so far, oldest first.
    pub fn ledger(&self) -> Vec<LedgerEntry> {
        self.state().ledger.clone()
    }
}

pub(super) fn routes() -> Router<Bank> {
    Router::new().route("/ledger", get(async |State(bank): State<Bank>| Json(bank.ledger())))
}
