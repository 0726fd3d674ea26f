//! Finding an operation that was sent in the bank's API, to learn what became of it.

use jiff::Timestamp;

use super::{Operation, Submission};
use crate::bank::{FindRequests, ReplyFormat, StatusLookup, Tracking};
use crate::catalog::scalar;
use crate::{Cleared, Rules};

impl Operation {
    /// How today's catalog reads and finds it. `None` if that no longer has its action.
    pub(super) fn tracking_today(
        &self,
        rules: &Rules,
        sent: &Submission,
        reference: Option<&str>,
    ) -> Option<Tracking> {
        let (_, action) = rules.catalog.action(self.action.as_str()).filter(|(_, action)| action.writes())?;
        let find = self.find_today(rules, sent, reference).map(|requests| requests.kept);
        Some(Tracking { format: ReplyFormat::of(action, rules.catalog.amounts(action)), find })
    }

    /// Today's `outcome.find`. `None` if there is none, or it needs a reference that is not known.
    fn find_today(&self, rules: &Rules, sent: &Submission, reference: Option<&str>) -> Option<FindRequests> {
        let (name, action) = rules.catalog.action(self.action.as_str())?;
        // Arguments that no longer fit are left out. A row is known by its key or reference in any case.
        let arguments = self.arguments(rules, name, action).ok();
        let mut values = arguments
            .map(|arguments| arguments.for_bank(rules.catalog.amounts(action), None))
            .unwrap_or_default();
        values.set("customer.id", self.customer.as_str());
        values.set("agent.id", self.agent.id.as_str());
        values.set("grant.id", self.grant.as_str());
        for (name, value) in &sent.carried {
            values.set(format!("quote.{name}"), value.clone());
        }
        FindRequests::of(rules, name, &self.id, reference, values, sent.first_at)
    }

    /// A look-up of what became of it, where it was sent and there is a way to find it. It needs no live
    /// grant: it sends nothing, and the customer is owed the answer.
    pub fn status_lookup(&self, rules: &Rules, now: Timestamp) -> Option<Cleared<StatusLookup>> {
        let sent = self.sent.as_ref().filter(|_| self.is_worth_asking_about())?;
        let reference = self.last_reference();
        let trackings = self.usable_trackings(rules);
        let today = self.find_today(rules, sent, reference);
        let template = today.as_ref().and_then(FindRequests::template);
        let asked_by = sent
            .carried
            .iter()
            .filter(|(name, _)| template.is_some_and(|template| template.uses(&format!("quote.{name}"))));
        let keys = asked_by
            .filter_map(|(_, value)| scalar(value))
            .map(Into::into)
            .chain([self.id.to_string()])
            .collect();
        (!trackings.is_empty()).then(|| {
            let lookup = StatusLookup {
                is_shown_to_agent: true,
                operation: self.id.clone(),
                action: self.action.clone(),
                reference: reference.map(str::to_owned),
                keys,
                was_resent: sent.attempts > 1,
                expects_no_row: self.was_rejected_unrecorded(),
                trackings,
                today,
            };
            Cleared::new(self.lookup_entry(rules, now), lookup)
        })
    }

    /// The way that it was sent with, and then today's, for a catalog that was changed because its `find` was wrong.
    pub(super) fn trackings(&self, rules: &Rules) -> Vec<Tracking> {
        let Some(sent) = &self.sent else { return Vec::new() };
        let today = self.tracking_today(rules, sent, self.last_reference());
        let kept = sent.tracking.as_deref().cloned().map(|kept| match &today {
            Some(today) => Tracking { format: kept.format.completed_by(&today.format), ..kept },
            None => kept,
        });
        kept.into_iter().chain(today).collect()
    }

    /// Those of [`Self::trackings`] that have a request, each once.
    pub(super) fn usable_trackings(&self, rules: &Rules) -> Vec<Tracking> {
        let mut trackings = self.trackings(rules);
        trackings.retain(|tracking| tracking.find.is_some());
        trackings.dedup();
        trackings
    }
}
