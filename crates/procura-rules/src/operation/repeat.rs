//! Finding the earlier operations that a request may repeat.

use jiff::Timestamp;
use procura_formats::Digest;

use super::Operation;
use crate::OperationId;
use crate::limits::DAY;
use crate::outcome::OperationState;
use crate::terms::{Repeat, RepeatKind};

impl Repeat {
    /// Each of `similar`, other than `own`, that still matters. `similar` are what the store holds under a payment's
    /// repeat keys.
    pub(crate) fn all_among(similar: &[Operation], own: &OperationId, now: Timestamp) -> Vec<Self> {
        let repeat = |other: &Operation| {
            let (kind, _) = other.repeat_kind().filter(|(_, until)| now < *until && other.id != *own)?;
            Some(Self { of: other.id.clone(), kind, asked_at: other.created_at })
        };
        similar.iter().filter_map(repeat).collect()
    }

    /// The one that most needs the customer's attention.
    pub(crate) fn among(similar: &[Operation], own: &OperationId, now: Timestamp) -> Option<Self> {
        Self::all_among(similar, own, now).into_iter().max_by_key(|repeat| (repeat.kind, repeat.asked_at))
    }
}

impl Operation {
    /// What a later payment like this one would repeat, and until when that matters.
    fn repeat_kind(&self) -> Option<(RepeatKind, Timestamp)> {
        self.revision.terms.payment.as_ref()?;
        let for_a_day = self.changed_at + DAY;
        match &self.state {
            OperationState::Proposed => Some((RepeatKind::Waiting, self.revision.expires_at)),
            OperationState::Approved => Some((RepeatKind::Unconfirmed, self.revision.expires_at)),
            OperationState::Performing | OperationState::Unknown => {
                Some((RepeatKind::Unconfirmed, Timestamp::MAX))
            }
            OperationState::Performed(_) => Some((RepeatKind::Performed, for_a_day)),
            OperationState::Declined => Some((RepeatKind::Declined, for_a_day)),
            state if state.is_forgotten() => Some((RepeatKind::Unconfirmed, for_a_day)),
            OperationState::Failed(_) | OperationState::Expired | OperationState::Cancelled(_) => None,
        }
    }

    /// The key under which a later request finds it, and until when. A write that is no payment is found by the
    /// arguments that its agent stated.
    pub fn repeat_key(&self) -> Option<(Digest, Timestamp)> {
        match &self.revision.terms.payment {
            Some(payment) => self.repeat_kind().map(|(kind, until)| (payment.identity().key(kind), until)),
            None => self.sent_arguments_hash.zip(self.repeats_until()),
        }
    }

    /// The keys of the payments that this one may repeat.
    pub fn repeat_keys(&self) -> Vec<Digest> {
        self.revision.terms.payment.as_ref().map(|payment| payment.identity().keys()).unwrap_or_default()
    }
}
