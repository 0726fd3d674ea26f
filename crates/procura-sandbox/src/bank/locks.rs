//! Rate locks and their extensions. An order repeats the price that was quoted, and fails if that has moved.

use axum::extract::{Query, State};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp, ToSpan};
use serde::{Deserialize, Serialize};

use super::loans::{LoanStage, LockedRate};
use super::rates::{EXTENSIONS, LOCKS, Percent};
use super::resource::{WriteContext, resource};
use super::{Bank, BankError, BankState, day_of};

const QUOTE_LASTS: SignedDuration = SignedDuration::from_mins(20);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lock {
    id: String,
    loan_id: String,
    rate: Percent,
    points: Percent,
    cost: i64,
    locked_until: Date,
    status: LockKind,
    idempotency_key: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LockKind {
    /// At today's rate, from today.
    Locked,
    /// At the locked rate, from the lock's last day.
    Extended,
}

#[derive(Deserialize)]
struct LockQuery {
    loan_id: String,
    days: u8,
}

#[derive(Serialize)]
struct LockQuote {
    loan_amount: i64,
    rate: Percent,
    points: Percent,
    cost: i64,
    locked_until: Date,
    valid_until: Timestamp,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewLock {
    loan_id: String,
    days: u8,
    rate: Percent,
    cost: i64,
    locked_until: Date,
}

pub(super) fn routes() -> Router<Bank> {
    let lock =
        resource(|state| &state.locks, |state, order, context| take(state, LockKind::Locked, order, context));
    let extend = resource(
        |state| &state.locks,
        |state, order, context| take(state, LockKind::Extended, order, context),
    );
    Router::new()
        .route("/v1/rate-locks", lock)
        .route("/v1/rate-locks/quote", quotes(LockKind::Locked))
        .route("/v1/lock-extensions", extend)
        .route("/v1/lock-extensions/quote", quotes(LockKind::Extended))
}

fn quotes(kind: LockKind) -> MethodRouter<Bank> {
    get(move |State(bank): State<Bank>, Query(asked): Query<LockQuery>| async move {
        quote(&mut bank.state(), kind, &asked.loan_id, asked.days, bank.0.clock.now()).map(Json)
    })
}

fn quote(
    state: &mut BankState,
    kind: LockKind,
    loan_id: &str,
    days: u8,
    now: Timestamp,
) -> Result<LockQuote, BankError> {
    let todays_rate = state.mortgage_rate;
    let today = day_of(now);
    let loan = state.loan(loan_id)?;
    let (prices, rate, from) = match (kind, loan.live_lock(today)) {
        (LockKind::Locked, Some(_)) => {
            return Err(BankError::unprocessable("already_locked", "The loan has a live lock."));
        }
        (LockKind::Locked, None) => (LOCKS, todays_rate, today),
        (LockKind::Extended, Some(lock)) => (EXTENSIONS, lock.rate, lock.locked_until),
        (LockKind::Extended, None) => {
            return Err(BankError::unprocessable("not_locked", "The loan has no live lock."));
        }
    };
    let price = prices.into_iter().find(|(offered, _)| *offered == days);
    let (_, points) = price.ok_or_else(|| BankError::invalid("That number of days is not on offer."))?;
    Ok(LockQuote {
        loan_amount: loan.amount,
        rate,
        points,
        cost: points.of(loan.amount),
        locked_until: from.saturating_add(i32::from(days).days()),
        valid_until: now.checked_add(QUOTE_LASTS).unwrap_or(now),
    })
}

fn take(
    state: &mut BankState,
    kind: LockKind,
    order: NewLock,
    context: WriteContext,
) -> Result<Lock, BankError> {
    let LockQuote { rate, points, cost, locked_until, .. } =
        quote(state, kind, &order.loan_id, order.days, context.now)?;
    let loan = state.loan(&order.loan_id)?;
    if order.rate != rate {
        return Err(BankError::unprocessable("rate_changed", "That rate is no longer on offer."));
    }
    if (order.cost, order.locked_until) != (cost, locked_until) {
        return Err(BankError::unprocessable(
            "price_changed",
            "That cost or last day is no longer on offer.",
        ));
    }
    loan.lock = Some(LockedRate { rate, locked_until });
    loan.reach(LoanStage::RateLocked);
    let lock = Lock {
        id: format!("lock-{}", state.locks.len() + 1),
        loan_id: order.loan_id,
        rate,
        points,
        cost,
        locked_until,
        status: kind,
        idempotency_key: context.key,
    };
    Ok(state.locks.push_mut(lock).clone())
}
