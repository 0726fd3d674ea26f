//! Finding an operation that was sent in the bank's API, to learn what became of it.

use jiff::Timestamp;

use super::Operation;
use crate::bank::{ReplyFormat, StatusLookup, Tracking};
use crate::{Cleared, Rules};

impl Operation {
    /// How today's catalog reads and finds it. `None` if that no longer has its action.
    pub(super) fn tracking_today(&self, rules: &Rules, reference: Option<&str>) -> Option<Tracking> {
        let (name, action) =
            rules.catalog.action(self.action.as_str()).filter(|(_, action)| action.writes())?;
        let amounts = rules.catalog.amounts(action);
        let find = action.outcome.as_ref().and_then(|outcome| outcome.find.as_ref());
        let find = find.filter(|find| {
            reference.is_some() || find.key.is_some() && !find.request.uses("operation.reference")
        });
        let find = find.and_then(|find| {
            // Arguments that no longer fit are left out. A row is known by its key or reference in any case.
            let arguments = self.arguments(rules, name, action).ok();
            let mut values = arguments.map(|arguments| arguments.for_bank(amounts, None)).unwrap_or_default();
            values.set("customer.id", self.customer.as_str());
            values.set("agent.id", self.agent.id.as_str());
            values.set("grant.id", self.grant.as_str());
            values.set("operation.key", self.id.as_str());
            values.set("operation.reference", reference);
            find.request.fill(&values)
        });
        Some(Tracking { format: ReplyFormat::of(action, amounts), find })
    }

    /// A look-up of what became of it, where it was sent and there is a way to find it. It needs no live
    /// grant: it sends nothing, and the customer is owed the answer.
    pub fn status_lookup(&self, rules: &Rules, now: Timestamp) -> Option<Cleared<StatusLookup>> {
        let trackings = self.usable_trackings(rules);
        (self.is_worth_asking_about() && !trackings.is_empty()).then(|| {
            let lookup = StatusLookup {
                operation: self.id.clone(),
                action: self.action.clone(),
                reference: self.last_reference().map(str::to_owned),
                was_resent: self.sent.as_ref().is_some_and(|sent| sent.attempts > 1),
                expects_no_row: self.was_rejected_unrecorded(),
                trackings,
            };
            Cleared::new(self.lookup_entry(rules, now), lookup)
        })
    }

    /// Today's way comes second, for a catalog that was changed because its `find` was wrong.
    pub(super) fn usable_trackings(&self, rules: &Rules) -> Vec<Tracking> {
        let Some(sent) = &self.sent else { return Vec::new() };
        let today = self.tracking_today(rules, self.last_reference());
        let kept = sent.tracking.as_deref().cloned().map(|kept| match &today {
            Some(today) => Tracking { format: kept.format.completed_by(&today.format), ..kept },
            None => kept,
        });
        let mut trackings: Vec<Tracking> = kept.into_iter().chain(today).collect();
        trackings.retain(|tracking| tracking.find.is_some());
        trackings.dedup();
        trackings
    }
}
