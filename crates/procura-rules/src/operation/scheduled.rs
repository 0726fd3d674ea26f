//! A payment that the bank makes on later days: what it holds of the limits until then, and on which days it pays.
//!
//! From when it is sent until its last day, it keeps room for the most that it can pay in 24 hours and in 30 days. So
//! however many are scheduled, and on whichever days, the payments of no such period add up to more than its limit.

use jiff::Timestamp;
use jiff::civil::Date;

use super::Operation;
use crate::limits::Demand;
use crate::money::Schedule;
use crate::outcome::{BankReceipt, OperationState};
use crate::rules::Rules;

/// What a scheduled payment takes of the limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reservation {
    /// The most that it can pay in any 24 hours, and in any 30 days.
    pub most: Demand,
    /// The last moment at which it can pay. It leaves each window as a payment that was made then would.
    pub until: Timestamp,
}

impl Operation {
    /// Its days, if it is a scheduled payment.
    pub fn schedule(&self) -> Option<Schedule> {
        self.revision.terms.payment.as_ref()?.schedule
    }

    /// `None` unless it is a scheduled payment that the bank has, or may have, accepted.
    pub fn reservation(&self) -> Option<Reservation> {
        let payment = self.revision.terms.payment.as_ref()?;
        let schedule = payment.schedule?;
        Some(Reservation {
            most: payment.demand_of(self.sent_at().and(self.debit())?),
            until: self.schedule_ended_at().unwrap_or(Timestamp::MAX).min(schedule.over_by()),
        })
    }

    /// Whether the bank has accepted it, and has payments of it still to make.
    pub fn is_still_scheduled(&self, now: Timestamp) -> bool {
        matches!(self.state, OperationState::Performed(_))
            && self.reservation().is_some_and(|reservation| now < reservation.until)
    }

    /// When the gateway heard that the bank has ended it, at its last day or before.
    pub fn schedule_ended_at(&self) -> Option<Timestamp> {
        self.sent.as_ref()?.schedule_ended_at
    }

    /// Whether it recurs, has begun, and `rejection` does not say that nothing was paid. Only a status that the catalog
    /// names as a failure says that, since a bank's own `cancelled` may come after any number of payments.
    pub(super) fn may_have_paid_before(
        &self,
        rules: &Rules,
        rejection: &BankReceipt,
        now: Timestamp,
    ) -> bool {
        let has_begun = self
            .schedule()
            .is_some_and(|schedule| schedule.frequency.is_some() && schedule.first_on <= rules.day_of(now));
        let outcome =
            rules.catalog.action(self.action.as_str()).and_then(|(_, action)| action.outcome.as_ref());
        let listed =
            outcome.and_then(|outcome| outcome.states.as_deref()?.meaning(rejection.bank_status.as_deref()?));
        has_begun && listed.is_none() && rejection.is_plain_no_or_blank()
    }

    /// Notes the time if `next` is the bank's word that a schedule has ended.
    pub(super) fn note_end_of_schedule(&mut self, next: &OperationState, now: Timestamp) {
        let has_ended = self.schedule().is_some()
            && next.bank_receipt().is_some_and(|receipt| receipt.ends_schedule(self.state.bank_receipt()));
        if let Some(sent) = self.sent.as_mut().filter(|_| has_ended) {
            sent.schedule_ended_at = Some(now);
        }
    }

    /// Whether a payment of its schedule falls on one of `days`, which are in order.
    pub(super) fn is_scheduled_on_any(&self, rules: &Rules, days: &[Date]) -> bool {
        let ended_on = self.schedule_ended_at().map_or(Date::MAX, |time| rules.day_of(time));
        let mut own = self.schedule().into_iter().flat_map(Schedule::days).take_while(|day| *day <= ended_on);
        own.any(|day| days.binary_search(&day).is_ok())
    }
}
