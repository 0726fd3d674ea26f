use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::{Bank, list};

/// Id, name, kind, and yearly rate in percent.
const PRODUCTS: [(&str, &str, &str, &str); 3] = [
    ("everyday-checking", "Everyday checking", "checking", "0.10"),
    ("savings", "Savings", "savings", "3.75"),
    ("fixed-30", "30-year fixed mortgage", "mortgage", "6.125"),
];

pub(super) fn routes() -> Router<Bank> {
    Router::new().route("/v1/products", get(all))
}

async fn all() -> Json<Value> {
    list(
        PRODUCTS
            .iter()
            .map(|(id, name, kind, rate)| json!({ "id": id, "name": name, "kind": kind, "rate": rate })),
    )
}
