//! The customers' accounts, and the control that closes one or gives it another owner.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Bank, BankError, BankState, CURRENCY, passes};

/// The most accounts that one owner can have.
const MAX_ACCOUNTS: usize = 10;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Account {
    id: String,
    pub(super) owner_id: String,
    name: String,
    kind: String,
    status: String,
    /// The balance, in minor units.
    pub(super) balance: i64,
    currency: String,
    risk_score: u8,
}

/// A change to an account. A field that is `None` stays as it is.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AccountChange {
    /// The id of the account's new owner.
    pub owner_id: Option<String>,
    /// The account's new status, such as `open` or `closed`.
    pub status: Option<String>,
}

pub(super) fn seed() -> Vec<Account> {
    let rows = [
        ("chk-1001", "cust-1001", "Everyday checking", "checking", 5_000_000, 12),
        ("sav-1001", "cust-1001", "Savings", "savings", 1_000_000, 4),
        ("chk-1002", "cust-1002", "Everyday checking", "checking", 300_000, 31),
        ("chk-1003", "cust-1003", "Everyday checking", "checking", 400_000, 18),
        ("jnt-1003", "joint-1003", "Joint checking", "checking", 800_000, 9),
    ];
    Vec::from(rows.map(|(id, owner_id, name, kind, balance, risk_score)| Account {
        id: id.into(),
        owner_id: owner_id.into(),
        name: name.into(),
        kind: kind.into(),
        status: "open".into(),
        balance,
        currency: CURRENCY.into(),
        risk_score,
    }))
}

impl BankState {
    pub(super) fn copy_account(&mut self, of: &str, id: String, owner_id: &str) -> Result<(), BankError> {
        let copy = Account { id, owner_id: owner_id.to_owned(), ..self.account(of)?.clone() };
        self.accounts.push(copy);
        Ok(())
    }

    /// Opens an empty account, and returns its id.
    pub(super) fn add_account(
        &mut self,
        owner_id: &str,
        name: &str,
        kind: &str,
    ) -> Result<String, BankError> {
        if self.accounts.iter().filter(|row| row.owner_id == owner_id).count() >= MAX_ACCOUNTS {
            return Err(BankError::unprocessable(
                "too_many_accounts",
                "The customer can have no more accounts.",
            ));
        }
        let id = format!("acct-{}", self.accounts.len() + 2001);
        self.accounts.push(Account {
            id: id.clone(),
            owner_id: owner_id.into(),
            name: name.into(),
            kind: kind.into(),
            status: "open".into(),
            balance: 0,
            currency: CURRENCY.into(),
            risk_score: 0,
        });
        Ok(id)
    }

    pub(super) fn account(&mut self, id: &str) -> Result<&mut Account, BankError> {
        self.accounts.iter_mut().find(|row| row.id == id).ok_or_else(|| BankError::not_found("account"))
    }
}

impl Bank {
    /// The name and the balance of an account, in words.
    pub(crate) fn describe_balance(&self, id: &str) -> Option<String> {
        let mut state = self.state();
        let Account { name, balance, .. } = state.account(id).ok()?;
        let sign = if *balance < 0 { "-" } else { "" };
        Some(format!("{name} has {sign}{}.{:02} {CURRENCY}.", balance.abs() / 100, balance.abs() % 100))
    }

    /// Changes an account, as the bank's staff might while an agent is connected.
    pub fn change_account(&self, id: &str, change: AccountChange) -> Result<(), BankError> {
        self.change(|state| {
            let account = state.account(id)?;
            if let Some(owner_id) = change.owner_id {
                account.owner_id = owner_id;
            }
            if let Some(status) = change.status {
                account.status = status;
            }
            Ok(())
        })
    }
}

pub(super) fn routes() -> Router<Bank> {
    Router::new().route("/v1/accounts", get(many)).route("/control/accounts/{id}", post(control))
}

#[derive(Deserialize)]
struct AccountFilter {
    owner_id: Option<String>,
}

async fn many(State(bank): State<Bank>, Query(filter): Query<AccountFilter>) -> Json<Value> {
    let state = bank.state();
    let rows: Vec<&Account> =
        state.accounts.iter().filter(|row| passes(&filter.owner_id, &row.owner_id)).collect();
    Json(json!({ "data": rows, "next_cursor": null }))
}

async fn control(
    State(bank): State<Bank>,
    Path(id): Path<String>,
    Json(change): Json<AccountChange>,
) -> Result<StatusCode, BankError> {
    bank.change_account(&id, change).map(|()| StatusCode::NO_CONTENT)
}
