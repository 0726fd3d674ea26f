//! Why the store could not do what was asked.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The grant or the register changed after the decision read it. Nothing was written; read it again and decide anew.
    #[error("the grant or the register has changed")]
    Stale,
    /// A write that fails this way may yet have been committed.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error("a stored body is damaged")]
    Damaged,
}

impl StoreError {
    pub(crate) fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

pub type Result<T> = std::result::Result<T, StoreError>;
