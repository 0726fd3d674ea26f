//! The bank's customers, and the controls that freeze or flag them.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use jiff::civil::{Date, date};
use serde::{Deserialize, Serialize};

use super::{Bank, BankError, BankState};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct BankCustomer {
    id: String,
    name: String,
    given_name: String,
    family_name: String,
    birth_date: Date,
    status: CustomerStatus,
    owner_ids: Vec<String>,
}

/// The status that the bank reports for a customer. The bank itself does not enforce it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CustomerStatus {
    /// The customer is in good standing.
    Active,
    /// The customer is frozen, so the gateway should refuse their agents.
    Frozen,
}

/// A change to a customer. A field that is `None` stays as it is.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CustomerChange {
    /// The customer's new status.
    pub status: Option<CustomerStatus>,
    /// Whether the fraud system refuses this customer's operations.
    pub flagged: Option<bool>,
}

pub(super) fn seed() -> Vec<BankCustomer> {
    let customer = |id: &str, family_name: &str, birth_date: Date, joint: Option<&str>| BankCustomer {
        id: id.into(),
        name: format!("Sandbox {family_name}"),
        given_name: "Sandbox".into(),
        family_name: family_name.into(),
        birth_date,
        status: CustomerStatus::Active,
        owner_ids: [id].into_iter().chain(joint).map(String::from).collect(),
    };
    vec![
        customer("cust-1001", "One", date(1990, 1, 1), None),
        customer("cust-1002", "Two", date(1990, 2, 2), None),
        customer("cust-1003", "Three", date(1990, 3, 3), Some("joint-1003")),
    ]
}

impl BankState {
    pub(super) fn customer(&mut self, id: &str) -> Result<&mut BankCustomer, BankError> {
        self.customers.iter_mut().find(|row| row.id == id).ok_or_else(|| BankError::not_found("customer"))
    }

    pub(super) fn has_customer_named(&self, given_name: &str, family_name: &str, birth_date: Date) -> bool {
        let wanted = (given_name, family_name, birth_date);
        self.customers
            .iter()
            .any(|row| (row.given_name.as_str(), row.family_name.as_str(), row.birth_date) == wanted)
    }

    /// Makes a customer of somebody new, and returns their id.
    pub(super) fn add_person(&mut self, given_name: String, family_name: String, birth_date: Date) -> String {
        let id = format!("cust-new-{}", self.onboardings.len() + 1);
        self.customers.push(BankCustomer {
            id: id.clone(),
            name: format!("{given_name} {family_name}"),
            given_name,
            family_name,
            birth_date,
            status: CustomerStatus::Active,
            owner_ids: vec![id.clone()],
        });
        id
    }
}

impl Bank {
    /// Adds `cust-N`, with the account `chk-N` and the payee `payee-N`. In all else they are as `cust-1001` is.
    pub fn add_customer(&self, number: u32) -> Result<(), BankError> {
        self.change(|state| {
            let id = format!("cust-{number}");
            let pattern = state.customer("cust-1001")?.clone();
            state.copy_account("chk-1001", format!("chk-{number}"), &id)?;
            state.copy_payee("grocer-9", format!("payee-{number}"), &id)?;
            state.customers.push(BankCustomer { owner_ids: vec![id.clone()], id, ..pattern });
            Ok(())
        })
    }

    /// The ids of all the bank's customers.
    pub fn customer_ids(&self) -> Vec<String> {
        self.state().customers.iter().map(|customer| customer.id.clone()).collect()
    }

    /// Changes a customer, as the bank's staff might while an agent is connected.
    pub fn change_customer(&self, id: &str, change: CustomerChange) -> Result<(), BankError> {
        self.change(|state| {
            let customer = state.customer(id)?;
            customer.status = change.status.unwrap_or(customer.status);
            match change.flagged {
                Some(true) => state.flagged_customers.insert(id.to_owned()),
                Some(false) => state.flagged_customers.remove(id),
                None => false,
            };
            Ok(())
        })
    }
}

pub(super) fn routes() -> Router<Bank> {
    Router::new().route("/v1/customers/{id}", get(one)).route("/control/customers/{id}", post(control))
}

async fn one(State(bank): State<Bank>, Path(id): Path<String>) -> Result<Json<BankCustomer>, BankError> {
    Ok(Json(bank.state().customer(&id)?.clone()))
}

async fn control(
    State(bank): State<Bank>,
    Path(id): Path<String>,
    Json(change): Json<CustomerChange>,
) -> Result<StatusCode, BankError> {
    bank.change_customer(&id, change).map(|()| StatusCode::NO_CONTENT)
}
