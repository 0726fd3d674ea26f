//! Procura's state, on SQLite or PostgreSQL.
//!
//! Reads use a pool of connections. Every write goes through the group commit, where one database transaction and
//! one flush to disk serve all who are waiting. Only an acknowledged commit yields a [`Permit`].
//!
//! The modules are layers, and each uses only those before it:
//!
//! 1. `error`: what can go wrong, each with a code that can be searched for.
//! 2. `db`: the two drivers, behind one [`Connection`].
//! 3. `commit`: the group commit, its locks, and [`Tx`].
//! 4. `store`: [`Store`], which hands out connections and transactions.
//! 5. `tables`: the queries, one file for each subject. They are methods of the three types above.
//! 6. `schema`: the migrations.
//! 7. `open` and [`backup`]: work on a whole database.

#![warn(missing_docs)]

pub mod backup;
mod commit;
mod db;
mod error;
mod open;
mod schema;
mod store;
mod tables;

pub use crate::commit::{Permit, Tx, WebhookBuilder};
pub use crate::db::connection::Connection;
pub use crate::db::database::Database;
pub use crate::error::{Result, StoreError};
pub use crate::schema::FORMAT;
pub use crate::store::Store;
pub use crate::tables::{
    ActivityCounts, AuthorityTable, LogBatch, OutboxMessage, RecordInContext, StoredHead,
};
