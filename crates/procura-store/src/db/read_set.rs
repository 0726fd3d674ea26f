//! What an optimistic transaction has read, so that its commit can check that none of it has changed.

use crate::db::sql::{Row, SqlQuery};

/// A query, and the rows that it gave. A commit that relies on it runs it again under its locks.
#[derive(Clone, Debug)]
pub(crate) struct Observation {
    pub(crate) query: SqlQuery,
    pub(crate) rows: Vec<Row>,
}

/// The observations of one optimistic transaction.
#[derive(Debug, Default)]
pub(crate) struct ReadSet {
    pub(crate) observations: Vec<Observation>,
    /// A query whose result changes whenever that of any later read does. It is sent ahead of the next read.
    pub(crate) summary: Option<SqlQuery>,
    /// Whether a summary has been observed, so that no later read need be.
    pub(crate) is_summarized: bool,
}
