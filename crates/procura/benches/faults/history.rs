//! What the clients did and heard, in their own notes. Nothing here comes from the gateway's store.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::time::Instant;

/// A place in [`History::lives`].
pub(crate) type LifeId = usize;

#[derive(Clone, Default)]
pub(crate) struct History {
    pub(crate) lives: BTreeMap<LifeId, Life>,
    pub(crate) calls: Vec<Call>,
    /// By the memo, which is the idempotency key too where there is one.
    pub(crate) intents: BTreeMap<String, Intent>,
    /// When the store could take no write.
    pub(crate) outages: Vec<Range<Instant>>,
    /// Whether those were of a full disk, on which PostgreSQL can still commit what fits in the pages that it has.
    pub(crate) may_have_room: bool,
    /// As the log published them along the way.
    pub(crate) checkpoints: Vec<String>,
    pub(crate) secrets: HashSet<String>,
    /// Each customer's passkey.
    pub(crate) passkeys: BTreeMap<u32, String>,
}

/// One grant, from its sign-in to its disconnect.
#[derive(Clone)]
pub(crate) struct Life {
    pub(crate) customer: u32,
    pub(crate) client_id: String,
    pub(crate) day_cents: i64,
    /// Of the mandate that the customer pressed Approve for, if they did.
    pub(crate) budget_cents: Option<i64>,
    /// When the disconnect returned.
    pub(crate) ended: Option<Instant>,
}

#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) life: LifeId,
    /// An action, or [`REFRESH`].
    pub(crate) action: &'static str,
    pub(crate) memo: Option<String>,
    pub(crate) trace: u128,
    pub(crate) during: Range<Instant>,
    /// `None` if no answer came.
    pub(crate) status: Option<u16>,
    pub(crate) error: String,
    /// Whether it showed a verification token of an earlier grant.
    pub(crate) has_dead_proof: bool,
}

pub(crate) const REFRESH: &str = "refresh";

/// One payment that an agent meant to make, however often it asked.
#[derive(Clone)]
pub(crate) struct Intent {
    pub(crate) life: LifeId,
    pub(crate) cents: i64,
    pub(crate) was_signed: bool,
    /// Of each final answer: whether it said that the payment was made.
    pub(crate) told_paid: BTreeSet<bool>,
}

impl Call {
    /// Whether the gateway answered, and did not say that it was unavailable.
    pub(crate) fn was_acknowledged(&self) -> bool {
        self.status.is_some_and(|status| status != 503)
    }
}
