//! Running a transaction again when another has changed what it read.

use crate::StoreError;

/// Enough for each of a burst of requests that all change one row.
const MAX_ROUNDS: u8 = 8;
const OPTIMISTIC_ROUNDS: u8 = 2;

/// Which run of a transaction this is. Only [`retry_on_conflict`] makes one, so a transaction that may conflict cannot be
/// begun where nothing would run it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round(u8);

impl Round {
    /// Whether the transaction has not been run before.
    pub fn is_first(self) -> bool {
        self.0 == 0
    }

    /// A node whose transactions keep losing to another's takes the lock first, and so waits its turn.
    pub(crate) fn is_optimistic(self) -> bool {
        self.0 < OPTIMISTIC_ROUNDS
    }
}

/// An error that may be a [`StoreError::Conflict`].
pub trait MayConflict {
    /// Whether running the transaction again may succeed.
    fn is_conflict(&self) -> bool;
}

impl MayConflict for StoreError {
    fn is_conflict(&self) -> bool {
        *self == Self::Conflict
    }
}

/// Runs `transaction` until it ends in anything but a conflict, up to a limit. It must do nothing that cannot be
/// repeated before its commit has succeeded.
pub async fn retry_on_conflict<T, E: MayConflict, F: Future<Output = Result<T, E>>>(
    mut transaction: impl FnMut(Round) -> F,
) -> Result<T, E> {
    let mut round = 0;
    loop {
        match transaction(Round(round)).await {
            Err(error) if error.is_conflict() && round + 1 < MAX_ROUNDS => round += 1,
            done => return done,
        }
    }
}
