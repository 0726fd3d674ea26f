//! Payment plans. The first instalment is paid at once, and each other when the bank next wakes on or after its day.

use axum::Router;
use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};
use serde::{Deserialize, Serialize};

use super::quotes::Rail;
use super::resource::{Stamp, resource};
use super::{Bank, BankError, Books, day_of, payments};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Plan {
    id: String,
    account_id: String,
    payee: String,
    /// Of one instalment.
    amount: i64,
    currency: String,
    instalments: u8,
    instalments_paid: u8,
    frequency: Frequency,
    first_payment_on: Date,
    next_payment_on: Option<Date>,
    status: String,
    idempotency_key: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Frequency {
    Weekly,
    Monthly,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Order {
    account_id: String,
    payee: String,
    amount: i64,
    currency: String,
    instalments: u8,
    frequency: Frequency,
}

pub(super) fn routes() -> Router<Bank> {
    Router::new().route("/v1/payment-plans", resource(|books| &books.plans, set_up))
}

fn set_up(books: &mut Books, order: Order, stamp: Stamp) -> Result<Plan, BankError> {
    let Order { account_id, payee, amount, currency, instalments, frequency } = order;
    if !(2..=60).contains(&instalments) {
        return Err(BankError::invalid("A plan has 2 to 60 instalments."));
    }
    let mut plan = Plan {
        id: format!("plan-{}", books.plans.len() + 1),
        account_id,
        payee,
        amount,
        currency,
        instalments,
        instalments_paid: 0,
        frequency,
        first_payment_on: day_of(stamp.now),
        next_payment_on: None,
        status: "active".into(),
        idempotency_key: stamp.key,
    };
    plan.pay_next(books, stamp.now)?;
    Ok(books.plans.push_mut(plan).clone())
}

impl Plan {
    fn is_due(&self, now: Timestamp) -> bool {
        self.next_payment_on.is_some_and(|day| day <= day_of(now))
    }

    fn pay_next(&mut self, books: &mut Books, now: Timestamp) -> Result<(), BankError> {
        let paid = self.instalments_paid + 1;
        let order = payments::Order {
            account_id: self.account_id.clone(),
            payee: self.payee.clone(),
            amount: self.amount,
            currency: self.currency.clone(),
            rail: Rail::Ach,
            memo: Some(format!("instalment {paid} of {}", self.instalments)),
        };
        books.pay(order, None, now)?;
        // Counted from the first, so that a short month does not move every later day.
        let since_first = match self.frequency {
            Frequency::Weekly => i32::from(paid).weeks(),
            Frequency::Monthly => i32::from(paid).months(),
        };
        self.instalments_paid = paid;
        self.next_payment_on = Some(self.first_payment_on.saturating_add(since_first));
        if paid == self.instalments {
            self.end("completed");
        }
        Ok(())
    }

    fn end(&mut self, status: &str) {
        (self.status, self.next_payment_on) = (status.into(), None);
    }
}

impl Bank {
    /// An instalment that cannot be paid stops its plan.
    pub(super) fn pay_due_instalments(&self) -> Result<(), BankError> {
        let now = self.0.clock.now();
        if !self.books().plans.iter().any(|plan| plan.is_due(now)) {
            return Ok(());
        }
        self.change(|books| {
            let mut plans = std::mem::take(&mut books.plans);
            for plan in &mut plans {
                while plan.is_due(now) {
                    if plan.pay_next(books, now).is_err() {
                        plan.end("stopped");
                    }
                }
            }
            books.plans = plans;
            Ok(())
        })
    }
}
