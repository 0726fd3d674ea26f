//! A small bank with a real ledger, as trusting as many real bank APIs.
//!
//! One key sees every customer, a list without its filter holds everyone's rows, and a negative amount
//! pulls funds. It checks neither who owns what nor whether a customer or an account is frozen, so a
//! test that sees such a call refused has seen the gateway refuse it.

mod accounts;
mod api_middleware;
mod applications;
mod appointments;
mod credentials;
mod customers;
mod disputes;
mod documents;
mod error;
mod faults;
mod idempotency;
mod ledger;
mod loans;
mod locks;
mod notices;
mod onboardings;
mod openings;
mod payees;
mod payments;
mod plans;
mod products;
mod quotes;
mod rates;
mod resource;
mod schedules;
mod screenings;
mod state;
#[cfg(test)]
mod tests;
mod transactions;
mod transfers;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::Context as _;
use axum::extract::DefaultBodyLimit;
use axum::routing::any;
use axum::{Json, Router, middleware};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use procura_formats::Digest;
use procura_service::clock::Clock;
use serde_json::{Value, json};

pub use self::accounts::AccountChange;
pub use self::api_middleware::ReceivedRequest;
pub use self::customers::{CustomerChange, CustomerStatus};
pub use self::error::BankError;
pub use self::faults::WriteFault;
pub use self::ledger::LedgerEntry;
pub use self::payees::PayeeChange;
use self::state::BankState;

/// Where the bank's days begin and end. The gateway's configuration names the same zone.
pub(crate) const TIME_ZONE: &str = "America/New_York";
const CURRENCY: &str = "USD";
const MAX_BODY_BYTES: usize = 16 * 1024;

fn time_zone() -> TimeZone {
    // The zones are built into the binary, so the name is always found.
    TimeZone::get(TIME_ZONE).unwrap_or(TimeZone::UTC)
}

/// The date of `time` at the bank.
pub fn day_of(time: Timestamp) -> Date {
    time_zone().to_datetime(time).date()
}

/// The sandbox bank. Its clones share one state, so a test can inspect and change the bank that is being served.
#[derive(Clone)]
pub struct Bank(Arc<SharedBank>);

struct SharedBank {
    api_key: Digest,
    clock: Clock,
    file: OnceLock<PathBuf>,
    state: Mutex<BankState>,
    challenges: Mutex<VecDeque<String>>,
    faults: Mutex<faults::FaultState>,
    requests: Mutex<VecDeque<ReceivedRequest>>,
}

impl Bank {
    /// A bank that lives in memory.
    pub fn new(api_key: String, clock: Clock) -> Self {
        let state = BankState::seed(clock.now());
        Self::with(state, None, &api_key, clock)
    }

    /// A bank that is saved to `path` after each change, and starts from that file if it exists.
    pub fn open(path: impl Into<PathBuf>, api_key: String, clock: Clock) -> anyhow::Result<Self> {
        let path = path.into();
        let state = BankState::open(&path, clock.now())?;
        Ok(Self::with(state, Some(path), &api_key, clock))
    }

    /// Saves a bank that has lived in memory to `path`, now and after each later change.
    pub(crate) fn keep_in(&self, path: PathBuf) -> anyhow::Result<()> {
        let state = self.state();
        state.save(&path).with_context(|| format!("cannot write {}", path.display()))?;
        self.0.file.set(path).ok().context("the bank has a file already")
    }

    fn with(state: BankState, file: Option<PathBuf>, api_key: &str, clock: Clock) -> Self {
        Self(Arc::new(SharedBank {
            api_key: Digest::of(api_key),
            clock,
            file: file.map_or_else(OnceLock::new, OnceLock::from),
            state: Mutex::new(state),
            challenges: Mutex::default(),
            faults: Mutex::default(),
            requests: Mutex::default(),
        }))
    }

    /// The routes of the bank's API and its controls. There is no fallback, so that the login's routes can be merged
    /// in.
    pub fn router(&self) -> Router {
        Router::new()
            .merge(accounts::routes())
            .merge(applications::routes())
            .merge(appointments::routes())
            .merge(credentials::routes())
            .merge(customers::routes())
            .merge(disputes::routes())
            .merge(documents::routes())
            .merge(faults::routes())
            .merge(ledger::routes())
            .merge(loans::routes())
            .merge(locks::routes())
            .merge(notices::routes())
            .merge(onboardings::routes())
            .merge(openings::routes())
            .merge(payees::routes())
            .merge(payments::routes())
            .merge(plans::routes())
            .merge(products::routes())
            .merge(quotes::routes())
            .merge(rates::routes())
            .merge(schedules::routes())
            .merge(screenings::routes())
            .merge(transactions::routes())
            .merge(transfers::routes())
            .route("/v1/{*unknown}", any(async || BankError::not_found("endpoint")))
            .route_layer(middleware::from_fn_with_state(self.clone(), api_middleware::admit))
            .route_layer(middleware::map_response(error::rewrite_rejection))
            .route_layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .with_state(self.clone())
    }

    fn state(&self) -> MutexGuard<'_, BankState> {
        lock(&self.0.state)
    }

    /// Applies `edit`, and saves the result if the bank has a file. If saving fails, nothing is changed. `edit` must
    /// not fail after it has altered anything. Nothing here awaits, so a caller that hangs up cannot leave half a
    /// change.
    fn change<T>(&self, edit: impl FnOnce(&mut BankState) -> Result<T, BankError>) -> Result<T, BankError> {
        let mut state = self.state();
        let Some(path) = self.0.file.get() else { return edit(&mut state) };
        let mut draft = state.clone();
        let result = edit(&mut draft)?;
        draft.save(path).map_err(|error| BankError::not_saved(&error))?;
        *state = draft;
        Ok(result)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A filter that is left out lets every row through.
fn passes(filter: &Option<String>, value: &str) -> bool {
    filter.as_ref().is_none_or(|wanted| wanted == value)
}

#[derive(serde::Deserialize)]
struct ByCustomer {
    customer_id: Option<String>,
}

/// Appends `row`, and drops the oldest row if there would be more than `most`.
fn keep_newest<T>(rows: &mut VecDeque<T>, row: T, most: usize) {
    if rows.len() >= most {
        rows.pop_front();
    }
    rows.push_back(row);
}

fn list<T: serde::Serialize>(rows: impl Iterator<Item = T>) -> Json<Value> {
    Json(json!({ "data": rows.collect::<Vec<T>>() }))
}
