//! What an administrator is told when a row is damaged or missing.
#![cfg(test)]

use jiff::Timestamp;
use procura_formats::Digest;
use procura_rules::{CustomerId, FamilyId};
use procura_store::{Database, Store};
use tempfile::TempDir;

/// A new store, in which somebody has run `sql` behind its back.
async fn store_after(sql: &str) -> (Store, TempDir) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("procura.db");
    let store = Store::open(&Database::Sqlite(path.clone())).await.unwrap();
    rusqlite::Connection::open(path).unwrap().execute_batch(sql).unwrap();
    (store, folder)
}

#[tokio::test]
async fn a_damaged_row_is_named_by_its_table_and_id_and_not_quoted() {
    let (store, _folder) = store_after(r#"INSERT INTO holds VALUES ('cust-1', '"private"')"#).await;
    let customer = CustomerId::parse("cust-1").unwrap();
    let error = store.read().await.unwrap().legal_hold(&customer).await.unwrap_err();
    assert_eq!(error.to_string(), "row_damaged: a row of the table holds cannot be read (cust-1)");
}

#[tokio::test]
async fn a_row_that_is_found_by_the_hash_of_a_secret_is_named_by_its_table_alone() {
    let key = Digest::of("secret");
    let insert = format!("INSERT INTO tickets (hash, keep_until, body) VALUES ('{key}', 1, '{{')");
    let (store, _folder) = store_after(&insert).await;
    let read = store.read().await.unwrap().expiring_value::<String>(&key, Timestamp::UNIX_EPOCH).await;
    assert_eq!(read.unwrap_err().to_string(), "row_damaged: a row of the table tickets cannot be read");
}

#[tokio::test]
async fn a_missing_row_is_named_by_its_table_and_id() {
    let (store, _folder) = store_after("").await;
    let id = FamilyId::random();
    let error = store.read().await.unwrap().family(&id).await.unwrap_err();
    assert_eq!(error.to_string(), format!("row_missing: {id} is not in the table families"));
}
