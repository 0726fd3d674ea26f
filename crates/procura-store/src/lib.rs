//! Procura's state, on SQLite or PostgreSQL.
//!
//! Reads use a pool of connections. The writes of calls, tokens and payments go through the group commit, where two
//! round trips and one flush to disk serve all who are waiting. Only an acknowledged commit yields a [`Permit`].
//!
//! The modules are layers, and each uses only those before it:
//!
//! 1. `error`: what can go wrong, each with a code that can be searched for.
//! 2. `db`: the two drivers, behind one [`Connection`].
//! 3. `record_body` and `continuity`: how a record is compressed, and how a loss of commits is noticed.
//! 4. `commit`: [`Tx`], its locks, and the group commit.
//! 5. `store`: [`Store`], which hands out connections and transactions.
//! 6. `tables`: the queries, one file for each subject. They are methods of the three types above.
//! 7. `schema`: the migrations.
//! 8. `open` and [`backup`]: work on a whole database.

#![warn(missing_docs)]

pub mod backup;
mod commit;
mod continuity;
mod db;
mod error;
mod open;
mod record_body;
mod schema;
mod store;
mod tables;

pub use crate::commit::{MayConflict, Permit, Round, Tx, WebhookBuilder, retry_on_conflict};
pub use crate::db::connection::Connection;
pub use crate::db::database::Database;
pub use crate::error::{OneTimeValue, Result, StoreError};
pub use crate::open::StoreOptions;
pub use crate::schema::FORMAT;
pub use crate::store::Store;
pub use crate::tables::{
    ActivityCounts, AttemptContext, Attention, AuthorityTable, ConversationFilter, Counted, GrantFilter,
    GrantOrder, LogBatch, LoggedRecord, OperationFilter, OperationOrder, OutboxMessage, PrunedRun,
    RecordInContext, RefreshState, SealFingerprints, SealedTokens, StoredCosignature, WebhookQueue,
};
