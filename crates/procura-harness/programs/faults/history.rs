//! What the clients did and heard, in their own notes. Nothing here comes from the gateway's store.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::time::Instant;

use procura_sandbox::agent::GatewayReply;

/// A place in [`ClientHistory::grant_histories`].
pub(crate) type GrantIndex = usize;
/// A place in [`ClientHistory::wanted_payments`].
pub(crate) type WantedPaymentIndex = usize;

#[derive(Clone, Default)]
pub(crate) struct ClientHistory {
    pub(crate) grant_histories: BTreeMap<GrantIndex, GrantHistory>,
    pub(crate) calls: Vec<ObservedCall>,
    pub(crate) wanted_payments: Vec<WantedPayment>,
    /// By the memo, which no two share.
    pub(crate) payment_requests: BTreeMap<String, PaymentRequest>,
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
pub(crate) struct GrantHistory {
    pub(crate) customer: u32,
    pub(crate) client_id: String,
    pub(crate) day_cents: i64,
    /// Of the mandate that the customer pressed Approve for, if they did.
    pub(crate) budget_cents: Option<i64>,
    /// When the disconnect returned.
    pub(crate) ended: Option<Instant>,
}

#[derive(Clone)]
pub(crate) struct ObservedCall {
    pub(crate) grant_index: GrantIndex,
    /// An action, or [`REFRESH`].
    pub(crate) action: &'static str,
    pub(crate) memo: Option<String>,
    pub(crate) trace: u128,
    pub(crate) during: Range<Instant>,
    /// `None` if no answer came.
    pub(crate) status: Option<u16>,
    pub(crate) error: String,
    pub(crate) report: Option<ReportedOutcome>,
    /// Whether it showed a verification token of an earlier grant.
    pub(crate) has_stale_proof: bool,
}

pub(crate) const REFRESH: &str = "refresh";

/// One payment that a customer wanted, however often their agent asked for it.
#[derive(Clone)]
pub(crate) struct WantedPayment {
    pub(crate) grant_index: GrantIndex,
    pub(crate) cents: i64,
    /// One, and one more each time that the customer wanted it again.
    pub(crate) times_meant: i64,
}

/// One request for an errand, with its own key and memo, however often it was sent.
#[derive(Clone)]
pub(crate) struct PaymentRequest {
    pub(crate) wanted_payment: WantedPaymentIndex,
    pub(crate) began: Instant,
    pub(crate) was_signed: bool,
}

/// An answer that says what became of a payment.
#[derive(Clone, Debug)]
pub(crate) struct ReportedOutcome {
    pub(crate) operation: String,
    /// If not, it says that the payment was not made and will not be.
    pub(crate) is_performed: bool,
    pub(crate) is_returned: bool,
    pub(crate) is_overcharged: bool,
}

impl ReportedOutcome {
    /// `None` where the reply leaves that open. A refusal that names its operation says that this will never be performed.
    pub(crate) fn of(reply: &GatewayReply) -> Option<Self> {
        let operation = reply.at("/operation_id");
        let status = reply.at("/status");
        let is_performed = status == "performed" || !reply.at("/receipt").is_empty();
        let has_failed =
            matches!(status, "failed" | "declined" | "expired" | "cancelled") || !reply.error().is_empty();
        (!operation.is_empty() && (is_performed || has_failed)).then(|| Self {
            operation: operation.to_owned(),
            is_performed,
            is_returned: reply.at("/settlement") == "returned",
            is_overcharged: reply.at("/note").contains("more than the customer approved"),
        })
    }
}

impl ObservedCall {
    /// Whether the gateway answered, and did not say that it was unavailable.
    pub(crate) fn was_acknowledged(&self) -> bool {
        self.status.is_some_and(|status| status != 503)
    }
}
