//! The time, the address and the files that every target shares.

use jiff::Timestamp;

/// 2030-01-01T00:00:00Z.
pub(crate) const NOW: Timestamp = Timestamp::constant(1_893_456_000, 0);
pub(crate) const BANK: &str = "https://bank.example";

/// What `procura init` writes.
pub(crate) const CONFIG: &str = include_str!("../../crates/procura/src/init.toml");
pub(crate) const CATALOG: &str = concat!(
    include_str!("../../crates/procura-sandbox/catalogs/common.toml"),
    include_str!("../../crates/procura-sandbox/catalogs/banking.toml"),
    include_str!("../../crates/procura-sandbox/catalogs/mortgage.toml"),
    r#"
[actions.list_by_link]
title = "List by link"
description = "Pages by a Link header, which no preset does."
scope = "transactions:read"
ownership = "public"
request = { route = "GET /v1/linked", query = { page = "{cursor}" }, next_page = { link = "page" } }
response = ["data[].id"]
"#,
);
