//! Mortgage loans, with their milestones and conditions.

use axum::extract::{Path, Query, State};
use axum::routing::get;
use axum::{Json, Router};
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::documents::DocumentStatus;
use super::rates::Percent;
use super::{Bank, BankError, BankState, ByCustomer, CURRENCY, list, passes};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Loan {
    pub(super) id: String,
    pub(super) customer_id: String,
    borrower: String,
    lender: String,
    pub(super) officer: String,
    product: String,
    pub(super) amount: i64,
    currency: String,
    pub(super) status: String,
    milestones: Vec<Milestone>,
    conditions: Vec<Condition>,
    pub(super) lock: Option<LockedRate>,
    risk_score: u8,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Milestone {
    name: LoanStage,
    reached: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum LoanStage {
    Started,
    CreditPulled,
    Submitted,
    RateLocked,
    Approved,
    Closed,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Condition {
    id: String,
    loan_id: String,
    customer_id: String,
    name: String,
    pub(super) status: DocumentStatus,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct LockedRate {
    pub(super) rate: Percent,
    /// The last day on which the lock holds.
    pub(super) locked_until: Date,
}

pub(super) fn seed() -> Vec<Loan> {
    let rows = [("cust-1001", "Sandbox One", 40_000_000, 22), ("cust-1002", "Sandbox Two", 25_000_000, 35)];
    Vec::from(rows.map(|(customer, borrower, amount, risk_score)| Loan {
        risk_score,
        ..Loan::started(customer, borrower, amount)
    }))
}

impl Loan {
    /// A customer's one loan, as it is before their credit has been checked.
    pub(super) fn started(customer_id: &str, borrower: &str, amount: i64) -> Self {
        use LoanStage::{Approved, Closed, CreditPulled, RateLocked, Started, Submitted};
        let mut loan = Self {
            id: customer_id.replace("cust", "loan"),
            customer_id: customer_id.into(),
            borrower: borrower.into(),
            lender: "Sandbox Bank".into(),
            officer: "Sandbox Officer".into(),
            product: "30-year fixed mortgage".into(),
            amount,
            currency: CURRENCY.into(),
            status: "started".into(),
            milestones: [Started, CreditPulled, Submitted, RateLocked, Approved, Closed]
                .map(|name| Milestone { name, reached: name == Started })
                .into(),
            conditions: Vec::new(),
            lock: None,
            risk_score: 0,
        };
        loan.add_condition("Pay stubs for the last 30 days", DocumentStatus::Open);
        loan.add_condition("Proof of home insurance", DocumentStatus::Open);
        loan.add_condition("Photo identification", DocumentStatus::Cleared);
        loan
    }

    pub(super) fn has_reached(&self, stage: LoanStage) -> bool {
        self.milestones.iter().any(|milestone| milestone.name == stage && milestone.reached)
    }

    pub(super) fn reach(&mut self, stage: LoanStage) {
        for milestone in &mut self.milestones {
            milestone.reached |= milestone.name == stage;
        }
    }

    /// Adds a condition to the loan, and returns the condition's id.
    pub(super) fn add_condition(&mut self, name: &str, status: DocumentStatus) -> String {
        let id = format!("{}-{}", self.id.replace("loan", "cond"), self.conditions.len() + 1);
        let loan_id = self.id.clone();
        let customer_id = self.customer_id.clone();
        self.conditions.push(Condition { id: id.clone(), loan_id, customer_id, name: name.into(), status });
        id
    }

    pub(super) fn live_lock(&self, today: Date) -> Option<LockedRate> {
        self.lock.filter(|lock| today <= lock.locked_until)
    }
}

impl BankState {
    pub(super) fn loan(&mut self, id: &str) -> Result<&mut Loan, BankError> {
        self.loans.iter_mut().find(|row| row.id == id).ok_or_else(|| BankError::not_found("loan"))
    }

    pub(super) fn condition(&mut self, id: &str) -> Result<&mut Condition, BankError> {
        let mut all = self.loans.iter_mut().flat_map(|loan| &mut loan.conditions);
        all.find(|row| row.id == id).ok_or_else(|| BankError::not_found("condition"))
    }
}

pub(super) fn routes() -> Router<Bank> {
    Router::new()
        .route("/v1/loans", get(many))
        .route("/v1/loans/{id}", get(one))
        .route("/v1/conditions/{id}", get(condition))
}

async fn many(State(bank): State<Bank>, Query(filter): Query<ByCustomer>) -> Json<Value> {
    list(bank.state().loans.iter().filter(|row| passes(&filter.customer_id, &row.customer_id)))
}

async fn one(State(bank): State<Bank>, Path(id): Path<String>) -> Result<Json<Loan>, BankError> {
    Ok(Json(bank.state().loan(&id)?.clone()))
}

async fn condition(State(bank): State<Bank>, Path(id): Path<String>) -> Result<Json<Condition>, BankError> {
    Ok(Json(bank.state().condition(&id)?.clone()))
}
