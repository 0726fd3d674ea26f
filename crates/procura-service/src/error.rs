//! Why a service could not do what was asked.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use procura_evidence::{KeyPurpose, PackageFault};
use procura_rules::Refusal;
use procura_rules::dispute::DisputeError;
use procura_rules::source::Mistakes;
use procura_rules::staff::Forbidden;
use procura_store::{MayConflict, StoreError};

/// A failure of Procura's own, which the caller did not cause and whoever runs the gateway may have to mend.
///
/// Each message begins with a stable code. docs/reference/runbook.md lists the codes, with what to do about each.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ServiceError {
    /// The store failed, or refused a commit.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// One of the gateway's own keys did not sign. Without that signature there can be no record, so the work is refused.
    #[error("signing_failed: the {purpose} key failed: {cause}")]
    Signing {
        /// What the key is for.
        purpose: KeyPurpose,
        /// What the key's file or the HSM reported.
        cause: String,
    },
    /// A row that other rows refer to is not in the store.
    #[error("row_missing: {id} is not in the store")]
    RowMissing {
        /// The id of the operation or grant.
        id: String,
    },
    /// A task panicked before it had finished its work. This is a bug.
    #[error("task_failed: the work on {id} ended without a result")]
    TaskFailed {
        /// The id of the operation or package that it was working on.
        id: String,
    },
}

impl ServiceError {
    /// Whether one row could not be read, while the store as a whole still works.
    pub fn is_damaged_row(&self) -> bool {
        matches!(self, Self::Store(StoreError::RowDamaged { .. }))
    }

    pub(crate) fn signing(purpose: KeyPurpose, cause: impl Display) -> Self {
        Self::Signing { purpose, cause: cause.to_string() }
    }

    pub(crate) fn row_missing(id: &impl Display) -> Self {
        Self::RowMissing { id: id.to_string() }
    }
}

impl MayConflict for ServiceError {
    fn is_conflict(&self) -> bool {
        matches!(self, Self::Store(StoreError::Conflict))
    }
}

impl MayConflict for StaffError {
    fn is_conflict(&self) -> bool {
        matches!(self, Self::Service(error) if error.is_conflict())
    }
}

/// Logs a failure, and gives the refusal that an agent gets for it. A call that cannot be recorded is refused.
pub fn fail_closed(error: impl Into<ServiceError>) -> Refusal {
    let error: ServiceError = error.into();
    tracing::error!(%error, "a call was refused");
    Refusal::unavailable()
}

/// Why something that staff asked for, in the back office or on the command line, was not done.
#[derive(Debug, thiserror::Error)]
pub enum StaffError {
    /// Procura itself failed.
    #[error(transparent)]
    Service(#[from] ServiceError),
    /// Their role does not allow it.
    #[error(transparent)]
    Forbidden(#[from] Forbidden),
    /// What they named does not exist. The text says what was looked for.
    #[error("{0}")]
    NotFound(String),
    /// It cannot be done as asked. The text says why, and what to do.
    #[error("{0}")]
    Refused(String),
    /// It needs a second person, who must be told why. The text says what was asked for.
    #[error(
        "{0}: this needs a second person, so say why in `reason`, or with --reason. Nothing was changed."
    )]
    NeedsReason(String),
    /// It cannot be done yet, and the same request will work in a few seconds.
    #[error("{0}")]
    TooEarly(String),
    /// The records are not as the gateway wrote them. The text names the first one that differs.
    #[error("{0}")]
    Damaged(String),
}

impl From<StoreError> for StaffError {
    fn from(error: StoreError) -> Self {
        Self::Service(error.into())
    }
}

impl From<DisputeError> for StaffError {
    fn from(error: DisputeError) -> Self {
        Self::Refused(error.to_string())
    }
}

impl From<&str> for StaffError {
    fn from(why: &str) -> Self {
        Self::Refused(why.to_owned())
    }
}

impl From<PackageFault> for StaffError {
    fn from(fault: PackageFault) -> Self {
        Self::Damaged(format!("no sound package can be made: {fault}"))
    }
}

/// Why a node or a command cannot start. It never quotes a secret.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The configuration or the catalog has mistakes, each with its line and its fix.
    #[error(transparent)]
    Mistakes(#[from] Mistakes),
    /// The store or a key failed.
    #[error(transparent)]
    Service(#[from] ServiceError),
    /// A file that the configuration names cannot be used.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// A setting, or what it leads to, cannot be used. The text says which, and what to do.
    #[error("{0}")]
    Setting(String),
}

impl StartError {
    /// The error for a file that cannot be used.
    pub fn file(path: &Path, problem: impl Display) -> Self {
        Self::File { path: path.to_owned(), problem: problem.to_string() }
    }
}

impl From<StoreError> for StartError {
    fn from(error: StoreError) -> Self {
        Self::Service(error.into())
    }
}
