use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use serde_json::Value;

use super::{Bank, BankError, BankState, list};

pub(super) const MORTGAGE: &str = "mortgage";

#[derive(Serialize)]
pub(super) struct BankProduct {
    pub(super) id: &'static str,
    pub(super) name: &'static str,
    pub(super) kind: &'static str,
    /// Yearly, in percent.
    pub(super) rate: String,
}

impl BankState {
    pub(super) fn products(&self) -> impl Iterator<Item = BankProduct> {
        let rows = [
            ("everyday-checking", "Everyday checking", "checking", "0.10".to_owned()),
            ("savings", "Savings", "savings", "3.75".to_owned()),
            ("fixed-30", "30-year fixed mortgage", MORTGAGE, self.mortgage_rate.to_string()),
        ];
        rows.into_iter().map(|(id, name, kind, rate)| BankProduct { id, name, kind, rate })
    }

    pub(super) fn product(&self, id: &str) -> Result<BankProduct, BankError> {
        self.products().find(|row| row.id == id).ok_or_else(|| BankError::not_found("product"))
    }
}

pub(super) fn routes() -> Router<Bank> {
    Router::new().route("/v1/products", get(all)).route("/v1/products/{id}", get(one))
}

async fn all(State(bank): State<Bank>) -> Json<Value> {
    list(bank.state().products())
}

async fn one(State(bank): State<Bank>, Path(id): Path<String>) -> Result<Json<BankProduct>, BankError> {
    bank.state().product(&id).map(Json)
}
