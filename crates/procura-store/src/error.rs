//! Why the store could not do what was asked.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Why a read or a write failed.
///
/// Each message begins with a stable code, and docs/reference/runbook.md says what to do about each. Of all these,
/// only [`Self::CommitUnconfirmed`] leaves it unknown whether a transaction of a [`crate::Store`] was committed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The grant or the agent registry changed after the decision read it. Read it again, and decide anew.
    #[error("decision_stale: the grant or the agent registry has changed")]
    Stale,
    /// Another transaction changed what an optimistic one had read. Nothing was written, so run it again.
    #[error("transaction_conflict: another transaction changed what this one had read")]
    Conflict,
    /// The transaction spends a value that has been used before. Nothing was written.
    #[error("value_replayed: a value that works once was used before ({0:?})")]
    Replayed(OneTimeValue),
    /// The queue of the group commit is full.
    #[error("store_overloaded: too many writes are waiting")]
    Overloaded,
    /// The wait for a connection or a lock ran out. The text says what was waited for.
    #[error("store_busy: {0}")]
    Busy(String),
    /// No connection to the database could be made or kept. The text is the driver's.
    #[error("store_unreachable: {0}")]
    Unreachable(String),
    /// PostgreSQL did not answer a statement in time, and the connection was closed.
    #[error("query_timed_out: the database did not answer in time")]
    QueryTimedOut,
    /// The database refused a statement, as it does when its disk is full. The text is the database's.
    #[error("query_failed: {0}")]
    QueryFailed(String),
    /// The database takes no writes, as a standby does not.
    #[error(
        "store_read_only: the database is read-only, as a standby is. Point the URL at the primary, or promote this \
         server"
    )]
    ReadOnly,
    /// A reader has kept SQLite's write-ahead log from being emptied until it reached its limit.
    #[error(
        "store_log_full: SQLite's write-ahead log has reached 2 GiB, because some program keeps a read open. End that \
         program"
    )]
    LogFull,
    /// The store lacks a commit that it had acknowledged, so every node has stopped.
    #[error(
        "store_went_back: the database has lost commits that it had acknowledged, so nothing that it allows can be \
         trusted. Stop every node, and run `procura restore --in-place`"
    )]
    WentBackInTime,
    /// The database is another server or a copy, and the nodes have not yet shown that it lacks nothing.
    #[error(
        "failover_unconfirmed: the database has failed over or been copied, and not every node has confirmed that it \
         lacks nothing. If you know that it does not, run `procura confirm-failover`. If not, run `procura restore \
         --in-place`"
    )]
    FailoverUnconfirmed,
    /// A restore has begun, and has not yet made the store safe.
    #[error(
        "restore_unfinished: a restore of this store was interrupted. Run `procura restore` again to finish it"
    )]
    RestoreUnfinished,
    /// The store was restored after this process had opened it, so what the process remembers no longer holds.
    #[error("store_replaced: the store was restored or replaced after this node started. Restart the node")]
    Replaced,
    /// A write was handed to the group commit and never acknowledged. It may have been committed.
    #[error("commit_unconfirmed: {0}, and the write may or may not have been committed")]
    CommitUnconfirmed(String),
    /// SQLite's file, or the lock file beside it, cannot be created, opened or locked.
    #[error("store_file_unusable: {}: {cause}", path.display())]
    FileUnusable {
        /// The file.
        path: PathBuf,
        /// What the operating system reported.
        cause: String,
    },
    /// The database's URL or encoding cannot be used. The text says which, and never quotes the URL.
    #[error("store_misconfigured: {0}")]
    Misconfigured(String),
    /// A later release has migrated the store.
    #[error(
        "store_format_too_new: it is of format {found}, and this version of procura reads up to format \
         {known}. Run a later version"
    )]
    FormatTooNew {
        /// The store's format.
        found: usize,
        /// The latest format that this release reads.
        known: usize,
    },
    /// The migrations that the database lists are not those of any release.
    #[error(
        "store_unrecognized: its tables are not those of any release of procura. Check which database the \
         configuration names"
    )]
    Unrecognized,
    /// One row holds a value that cannot be parsed. The rest of the store may well be sound.
    #[error("row_damaged: a row of the table {table} cannot be read{}", in_brackets(id.as_deref()))]
    RowDamaged {
        /// The row's table.
        table: &'static str,
        /// The id of the row, or of what it belongs to. `None` where only the hash of a secret identifies it.
        id: Option<String>,
    },
    /// A row that must exist is not there.
    #[error("row_missing: {id} is not in the table {table}")]
    RowMissing {
        /// The table that lacks the row.
        table: &'static str,
        /// The row's id.
        id: String,
    },
    /// A query's result lacks a column, or has text where a number belongs, or the reverse.
    #[error("column_mismatch: column {0} of a query's result is missing, or of another type")]
    ColumnMismatch(usize),
    /// Something happened that the store's own code should have made impossible, or a thread could not be started.
    #[error("store_internal_error: {0}")]
    Internal(String),
}

/// The kinds of value that work only once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OneTimeValue {
    /// The `jti` of a client's assertion.
    ClientAssertion,
    /// The `jti` of a DPoP proof.
    DpopProof,
    /// The `jti` of a PAP session's header.
    SessionProof,
    /// The nonce of a Web Bot Auth signature.
    RequestSignature,
}

impl StoreError {
    pub(crate) fn damaged(table: &'static str, id: &str) -> Self {
        Self::RowDamaged { table, id: Some(id.to_owned()) }
    }

    pub(crate) fn missing(table: &'static str, id: &str) -> Self {
        Self::RowMissing { table, id: id.to_owned() }
    }

    pub(crate) fn file(path: &Path, cause: impl Display) -> Self {
        Self::FileUnusable { path: path.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn internal(cause: impl Display) -> Self {
        Self::Internal(cause.to_string())
    }
}

fn in_brackets(id: Option<&str>) -> String {
    id.map(|id| format!(" ({id})")).unwrap_or_default()
}

/// The result of reading or writing the store.
pub type Result<T> = std::result::Result<T, StoreError>;
