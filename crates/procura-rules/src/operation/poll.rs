//! When to ask the bank again about an operation that it has accepted, but may yet reject, settle or return.

use jiff::{SignedDuration, Timestamp};

use super::Operation;
use crate::Rules;
use crate::limits::DAY;
use crate::money::Schedule;
use crate::outcome::{Meaning, OperationState, SettlementState, likely_meaning};

const FIRST_WAIT: SignedDuration = SignedDuration::from_secs(10);
const LONGEST_WAIT_WHILE_PENDING: SignedDuration = SignedDuration::from_hours(4);
/// An ACH debit can be returned for 60 days, and the last look-up of a settled payment comes after those.
const POLL_FOR: SignedDuration = SignedDuration::from_hours(24 * 90);

impl Operation {
    /// When the bank is next to be asked about it, if it is performed and that may not be the last word.
    pub fn poll_at(&self) -> Option<Timestamp> {
        self.sent.as_ref()?.poll_at
    }

    /// Sets the time of the next look-up. The wait doubles, since it is as long as the operation has been with the bank.
    pub(super) fn schedule_poll(&mut self, rules: &Rules, now: Timestamp) {
        let poll_at = self.next_poll(rules, now);
        if let Some(sent) = &mut self.sent {
            sent.poll_at = poll_at;
        }
    }

    fn next_poll(&self, rules: &Rules, now: Timestamp) -> Option<Timestamp> {
        let (OperationState::Performed(receipt), Some(sent)) = (&self.state, &self.sent) else { return None };
        let tracking = self.usable_trackings(rules).into_iter().next()?;
        let is_payment = self.revision.terms.payment.is_some();
        let age = now.duration_since(sent.first_at);
        let while_pending = age.clamp(FIRST_WAIT, LONGEST_WAIT_WHILE_PENDING);
        let wait = match receipt.settlement {
            Some(SettlementState::Pending) => while_pending,
            Some(SettlementState::Settled) if is_payment && tracking.format.expects_returns() => age.max(DAY),
            // The catalog does not list this status, so the word itself must say that the payment is done.
            None if is_payment && likely_meaning(receipt.bank_status.as_deref()?) == Meaning::Pending => {
                while_pending
            }
            _ => return None,
        };
        let paid_by = self.schedule().map_or(sent.first_at, Schedule::over_by);
        (now.duration_since(paid_by) + wait <= POLL_FOR).then(|| now + wait)
    }
}
