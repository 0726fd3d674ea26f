//! What most writes share: a POST adds a row once, and a GET finds it again by its idempotency key.

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::idempotency::{Reply, Write};
use super::state::ensure_room;
use super::{Bank, BankError, Books, list};

/// Under which key, and when, a write came.
pub(super) struct Stamp {
    pub(super) key: Option<String>,
    pub(super) now: Timestamp,
}

#[derive(Deserialize)]
struct Filter {
    idempotency_key: Option<String>,
}

/// `add` must fail before it alters anything, or not at all.
pub(super) fn resource<Order: DeserializeOwned + 'static, Row: Serialize + 'static>(
    rows: fn(&Books) -> &[Row],
    add: fn(&mut Books, Order, Stamp) -> Result<Row, BankError>,
) -> MethodRouter<Bank> {
    let find = move |State(bank): State<Bank>, Query(filter): Query<Filter>| async move {
        let wanted = filter.idempotency_key.map(Value::from);
        let passes = |row: &Value| wanted.is_none() || row.get("idempotency_key") == wanted.as_ref();
        list(rows(&bank.books()).iter().map(|row| json!(row)).filter(passes))
    };
    let create = move |State(bank): State<Bank>, write: Write| async move {
        let stamp = Stamp { key: write.key.clone(), now: bank.0.clock.now() };
        let perform = |books: &mut Books| {
            ensure_room(rows(books).len())?;
            Ok(Reply::new(StatusCode::CREATED, json!(add(books, write.json()?, stamp)?)))
        };
        bank.with_next_fault(|| bank.once(&write, perform)).await
    };
    get(find).post(create)
}
