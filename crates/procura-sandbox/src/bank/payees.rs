//! The payees that customers have saved, and the control that changes one.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Bank, BankError, BankState, ByCustomer, list, passes};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct BankPayee {
    id: String,
    customer_id: String,
    pub(super) name: String,
    pub(super) account_number: String,
    routing_number: String,
    website: String,
    risk_score: u8,
}

/// A change to a payee. A field that is `None` stays as it is.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PayeeChange {
    /// The payee's new name.
    pub name: Option<String>,
    /// The number of the account that payments will go to.
    pub account_number: Option<String>,
}

pub(super) fn seed() -> Vec<BankPayee> {
    let rows = [
        ("grocer-9", "cust-1001", "Corner Grocer", "5500124821", "grocer", 7),
        ("landlord-4", "cust-1001", "Maple Street Rentals", "7700563390", "rentals", 15),
        ("dentist-2", "cust-1002", "Bright Dental", "3300987164", "dental", 11),
    ];
    Vec::from(rows.map(|(id, customer_id, name, account_number, site, risk_score)| BankPayee {
        id: id.into(),
        customer_id: customer_id.into(),
        name: name.into(),
        account_number: account_number.into(),
        routing_number: "123456780".into(),
        website: format!("https://{site}.example"),
        risk_score,
    }))
}

impl BankState {
    pub(super) fn copy_payee(&mut self, of: &str, id: String, customer_id: &str) -> Result<(), BankError> {
        let copy = BankPayee { id, customer_id: customer_id.to_owned(), ..self.payee(of)?.clone() };
        self.payees.push(copy);
        Ok(())
    }

    pub(super) fn payee(&mut self, id: &str) -> Result<&mut BankPayee, BankError> {
        self.payees.iter_mut().find(|row| row.id == id).ok_or_else(|| BankError::not_found("payee"))
    }
}

impl Bank {
    /// Changes a payee, so that a test can move the terms of a payment after they were offered.
    pub fn change_payee(&self, id: &str, change: PayeeChange) -> Result<(), BankError> {
        self.change(|state| {
            let payee = state.payee(id)?;
            if let Some(name) = change.name {
                payee.name = name;
            }
            if let Some(account_number) = change.account_number {
                payee.account_number = account_number;
            }
            Ok(())
        })
    }
}

pub(super) fn routes() -> Router<Bank> {
    Router::new()
        .route("/v1/payees", get(many))
        .route("/v1/payees/{id}", get(one))
        .route("/control/payees/{id}", post(control))
}

async fn many(State(bank): State<Bank>, Query(filter): Query<ByCustomer>) -> Json<Value> {
    list(bank.state().payees.iter().filter(|row| passes(&filter.customer_id, &row.customer_id)))
}

async fn one(State(bank): State<Bank>, Path(id): Path<String>) -> Result<Json<BankPayee>, BankError> {
    Ok(Json(bank.state().payee(&id)?.clone()))
}

async fn control(
    State(bank): State<Bank>,
    Path(id): Path<String>,
    Json(change): Json<PayeeChange>,
) -> Result<StatusCode, BankError> {
    bank.change_payee(&id, change).map(|()| StatusCode::NO_CONTENT)
}
