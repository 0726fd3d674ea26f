//! Payments from a customer's account to a saved payee.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::idempotency::{IdempotentWrite, WriteReply};
use super::quotes::Rail;
use super::state::ensure_room;
use super::{Bank, BankError, BankState, CURRENCY, ledger, list, transactions};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct BankPayment {
    id: String,
    account_id: String,
    payee: String,
    amount: i64,
    fee: i64,
    currency: String,
    status: String,
    idempotency_key: Option<String>,
}

/// The body of a request to pay.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewPayment {
    pub(super) account_id: String,
    pub(super) payee: String,
    /// The amount in minor units. A negative amount pulls funds from the payee.
    pub(super) amount: i64,
    pub(super) currency: String,
    pub(super) rail: Rail,
    pub(super) memo: Option<String>,
}

impl BankState {
    pub(super) fn pay(
        &mut self,
        order: NewPayment,
        key: Option<String>,
        now: Timestamp,
    ) -> Result<BankPayment, BankError> {
        ensure_room(self.payments.len())?;
        if order.currency != CURRENCY {
            return Err(BankError::unprocessable("unsupported_currency", "Payments are in USD only."));
        }
        let fee = self.fee(order.rail);
        let payee_name = self.payee(&order.payee)?.name.clone();
        let account = self.account(&order.account_id)?;

        let invalid = || BankError::unprocessable("invalid_amount", "The amount is zero or out of range.");
        let movement = order.amount.checked_neg().filter(|movement| *movement != 0).ok_or_else(invalid)?;
        let balance = account.balance.checked_add(movement).and_then(|left| left.checked_sub(fee));
        let balance = balance.ok_or_else(invalid)?;
        if balance < 0 {
            let message = "The account holds less than the amount and its fee.";
            return Err(BankError::unprocessable("insufficient_funds", message));
        }

        account.balance = balance;
        ledger::append(&mut self.ledger, &order.account_id, &order.payee, order.amount);
        let description = match order.memo {
            Some(memo) => format!("{payee_name}: {memo}"),
            None => payee_name,
        };
        transactions::append(&mut self.transactions, &order.account_id, movement, description, now);
        if fee > 0 {
            transactions::append(&mut self.transactions, &order.account_id, -fee, "Wire fee".into(), now);
        }
        let payment = BankPayment {
            id: format!("pay-{}", self.payments.len() + 1),
            account_id: order.account_id,
            payee: order.payee,
            amount: order.amount,
            fee,
            currency: order.currency,
            status: "submitted".into(),
            idempotency_key: key,
        };
        self.payments.push(payment.clone());
        Ok(payment)
    }
}

impl Bank {
    /// Changes what a look-up reports, such as to `returned`. No money moves.
    pub fn set_payment_status(&self, id: &str, status: &str) -> Result<(), BankError> {
        self.change(|state| {
            let payment = state.payments.iter_mut().find(|row| row.id == id);
            payment.ok_or_else(|| BankError::not_found("payment"))?.status = status.to_owned();
            Ok(())
        })
    }
}

pub(super) fn routes() -> Router<Bank> {
    Router::new().route("/v1/payments", get(many).post(create)).route("/control/payments/{id}", post(control))
}

async fn create(State(bank): State<Bank>, write: IdempotentWrite) -> Result<WriteReply, BankError> {
    let now = bank.0.clock.now();
    let pay = |state: &mut BankState| {
        let payment = state.pay(write.json()?, write.key.clone(), now)?;
        Ok(WriteReply::new(StatusCode::CREATED, json!(payment)))
    };
    bank.with_next_fault(|| bank.once(&write, pay)).await
}

#[derive(Deserialize)]
struct PaymentFilter {
    idempotency_key: Option<String>,
}

async fn many(State(bank): State<Bank>, Query(filter): Query<PaymentFilter>) -> Json<Value> {
    let key = filter.idempotency_key;
    list(bank.state().payments.iter().filter(|row| key.is_none() || row.idempotency_key == key))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PaymentStatusChange {
    status: String,
}

async fn control(
    State(bank): State<Bank>,
    Path(id): Path<String>,
    Json(change): Json<PaymentStatusChange>,
) -> Result<StatusCode, BankError> {
    bank.set_payment_status(&id, &change.status).map(|()| StatusCode::NO_CONTENT)
}
