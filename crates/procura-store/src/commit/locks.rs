//! The locks that a commit takes, which hold across all nodes. PostgreSQL has an advisory lock for each. On SQLite the
//! file's own lock stands for them all.

use std::collections::BTreeSet;

use procura_formats::Digest;
use procura_rules::CustomerId;

use crate::db::dialect::Dialect;
use crate::db::sql::{SqlQuery, query};

/// The lock of the chains that belong to no customer, such as the staff's.
pub(crate) const SHARED_LOCK: Digest = Digest::ZERO;

/// The locks of one transaction.
#[derive(Clone, Debug, Default)]
pub(crate) struct Locks {
    /// It covers the customer's grants, operations, keys and chains.
    pub(crate) customer: Option<CustomerId>,
    /// The key of an expiring value, or any hash that names something which only one node may change at a time.
    pub(crate) key: Option<Digest>,
}

/// Whether to wait for a lock that another transaction holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Locking {
    Wait,
    Try,
}

impl Locks {
    /// The lock that the chains of this customer need, or those of nobody.
    pub(crate) fn for_chains_of(customer: Option<&CustomerId>) -> Self {
        Self { customer: customer.cloned(), key: customer.is_none().then_some(SHARED_LOCK) }
    }

    pub(super) fn numbers(&self) -> Vec<i64> {
        self.customer_number().into_iter().chain(self.key.map(lock_number)).collect()
    }

    pub(super) fn customer_number(&self) -> Option<i64> {
        self.customer.as_ref().map(|customer| lock_number(Digest::of(customer.as_str())))
    }
}

pub(super) fn lock_number(lock: Digest) -> i64 {
    lock.as_bytes().first_chunk().map_or(0, |bytes| i64::from_be_bytes(*bytes))
}

/// Takes these locks until the transaction ends, and selects those that it did not get. They are taken in order, so that
/// two nodes cannot deadlock. `None` where there is nothing to do.
pub(super) fn take(
    dialect: &Dialect,
    numbers: impl IntoIterator<Item = i64>,
    locking: Locking,
) -> Option<SqlQuery> {
    let numbers: BTreeSet<i64> = dialect.is_server.then_some(numbers)?.into_iter().collect();
    let sql = match locking {
        Locking::Wait => "SELECT lock FROM unnest($1) AS lock WHERE pg_advisory_xact_lock(lock) IS NULL",
        Locking::Try => "SELECT lock FROM unnest($1) AS lock WHERE NOT pg_try_advisory_xact_lock(lock)",
    };
    (!numbers.is_empty()).then(|| query(sql).bind_list(numbers))
}
