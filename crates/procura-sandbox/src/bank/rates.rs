//! Today's mortgage rate, and the points that a lock costs.

use std::fmt;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::products::MORTGAGE;
use super::{Bank, BankError, list};

pub(super) const OPENING_RATE: Percent = Percent(6_125);
/// Days, and the points for them.
pub(super) const LOCKS: [(u8, Percent); 3] = [(30, Percent(125)), (45, Percent(250)), (60, Percent(375))];
pub(super) const EXTENSIONS: [(u8, Percent); 3] = [(7, Percent(100)), (15, Percent(200)), (30, Percent(400))];

/// A rate in thousandths of one percent. JSON has it as a string, like `"6.125"`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Percent(u32);

impl Percent {
    /// Rounded down to a minor unit.
    pub(super) fn of(self, minor_units: i64) -> i64 {
        i64::try_from(i128::from(minor_units) * i128::from(self.0) / 100_000).unwrap_or(i64::MAX)
    }
}

impl TryFrom<String> for Percent {
    type Error = BankError;

    fn try_from(text: String) -> Result<Self, BankError> {
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let digits = format!("{whole}{fraction:0<3}");
        let is_plain = matches!((whole.len(), fraction.len()), (1..=2, 0..=3))
            && digits.bytes().all(|byte| byte.is_ascii_digit());
        let parsed = digits.parse().ok().filter(|_| is_plain).map(Self);
        parsed.ok_or_else(|| {
            BankError::invalid("A rate is under 100, with up to three decimals, like \"6.250\".")
        })
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

impl From<Percent> for String {
    fn from(percent: Percent) -> Self {
        percent.to_string()
    }
}

impl Bank {
    /// Takes a decimal string, such as `"6.250"`. Rates that are locked stay as they are.
    pub fn set_mortgage_rate(&self, rate: &str) -> Result<(), BankError> {
        self.change(|state| {
            state.mortgage_rate = rate.to_owned().try_into()?;
            Ok(())
        })
    }
}

pub(super) fn routes() -> Router<Bank> {
    Router::new().route("/v1/mortgage-rates", get(all)).route("/control/rates", post(control))
}

async fn all(State(bank): State<Bank>) -> Json<Value> {
    let locks = LOCKS.map(|(days, points)| json!({ "days": days, "points": points }));
    let state = bank.state();
    let mortgages = state.products().filter(|row| row.kind == MORTGAGE);
    list(mortgages.map(|row| json!({ "id": row.id, "name": row.name, "rate": row.rate, "locks": locks })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rates {
    mortgage: String,
}

async fn control(State(bank): State<Bank>, Json(rates): Json<Rates>) -> Result<StatusCode, BankError> {
    bank.set_mortgage_rate(&rates.mortgage).map(|()| StatusCode::NO_CONTENT)
}
