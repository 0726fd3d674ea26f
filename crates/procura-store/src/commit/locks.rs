//! The locks that a commit takes, which hold across all nodes.

use procura_formats::Digest;

/// The lock of the chains that belong to no customer, such as the staff's.
pub(crate) const SHARED_LOCK: Digest = Digest::ZERO;

/// The number of the PostgreSQL advisory lock for a key.
pub(crate) fn lock_number(lock: Digest) -> i64 {
    lock.as_bytes().first_chunk().map_or(0, |bytes| i64::from_be_bytes(*bytes))
}
