//! What became of an operation that was sent: by the bank's reply, by a look-up, or on the staff's word.

use jiff::{SignedDuration, Timestamp};

use super::{Operation, Reason, Receipt, State, in_flight_for};
use crate::bank::{Enquiry, Heard, News, ReplyFormat, Tracking};
use crate::limits::DAY;
use crate::mandate::WEEK;
use crate::record::{Event, Step, Who};
use crate::staff::Settlement;
use crate::{Cleared, Code, Rules, text};

/// How long recovery goes on looking for an operation that staff have settled as failed, in case they were wrong.
const DOUBT_STAFF_FOR: SignedDuration = WEEK;

fn failed(description: &str) -> State {
    State::Failed(Reason { code: Code::BankRefused, description: description.to_owned() })
}

impl Receipt {
    /// This receipt with the bank's latest word in it, unless that is nothing new.
    fn updated(&self, latest: Receipt) -> Option<Self> {
        let has_status = latest.bank_status.is_some();
        let updated = Self {
            settlement: if has_status { latest.settlement } else { self.settlement },
            bank_status: latest.bank_status.or_else(|| self.bank_status.clone()),
            charged: latest
                .charged
                .map(|charged| charged.or(self.charged.unwrap_or_default()))
                .or(self.charged),
            ..self.clone()
        };
        // A receipt of format 1 lacks the last two, and gaining them is no news.
        let has_new_figures = self.charged.is_some() && updated.charged != self.charged;
        (updated.bank_status != self.bank_status
            || has_new_figures
            || updated.is_returned() != self.is_returned())
        .then(|| Self { updates: self.updates.saturating_add(1), ..updated })
    }
}

impl Operation {
    /// Takes what the bank said. `None` where that changes nothing.
    pub fn learn(mut self, rules: &Rules, news: News, now: Timestamp) -> Option<Step> {
        let sent = self.sent.as_mut().filter(|_| news.operation == self.id)?;
        // A no may be about a resend, which a bank turns down because it has paid the first. So once there has been
        // more than one attempt, only a no that bears the reference of the accepted one means anything.
        let was_sent_once = sent.attempts == 1;
        let is_payment = self.revision.terms.payment.is_some();
        let state = match (&self.state, news.heard) {
            (State::Performing | State::Unknown, Heard::Accepted(receipt)) => State::Performed(receipt),
            (State::Performing | State::Unknown, Heard::Rejected(_)) if was_sent_once => {
                failed("The bank rejected it.")
            }
            (State::Performing | State::Unknown, Heard::Refused(reason)) if was_sent_once => {
                State::Failed(reason)
            }
            (State::Unknown, Heard::Rejected(_)) => {
                sent.resend_until.take()?;
                return Some(self.step(rules, [], now));
            }
            (State::Performing, Heard::Unclear) => State::Unknown,
            // The bank's own word outweighs what staff found.
            (State::Failed(_), Heard::Accepted(receipt)) if self.settled_by_staff => {
                State::Performed(receipt)
            }
            (State::Performed(known), Heard::Accepted(latest)) if self.settled_by_staff => {
                let first_status = latest.bank_status.clone();
                State::Performed(Receipt { first_status, updates: known.updates.saturating_add(1), ..latest })
            }
            (State::Performed(known), Heard::Rejected(latest))
                if !was_sent_once && (known.reference.is_none() || latest.reference != known.reference) =>
            {
                return None;
            }
            (State::Performed(_), Heard::Rejected(_)) if is_payment => {
                failed("The bank accepted it at first, and later rejected it.")
            }
            // An application that is later denied was submitted all the same.
            (State::Performed(known), Heard::Accepted(latest) | Heard::Rejected(latest)) => {
                State::Performed(known.updated(latest)?)
            }
            _ => return None,
        };
        self.settled_by_staff = false;
        Some(self.take_outcome(rules, state, now))
    }

    fn take_outcome(mut self, rules: &Rules, state: State, now: Timestamp) -> Step {
        let overcharge_before = self.overcharge();
        if let (State::Performed(known), State::Performed(latest)) = (&self.state, &state) {
            // It was performed when it was, and a receipt holds for as long as its reference does.
            self.signed_receipt = self.signed_receipt.take().filter(|_| known.reference == latest.reference);
            self.state = state.clone();
        } else {
            self.signed_receipt = None;
            self.told = false;
            self.enter(state.clone(), now);
        }
        // Some look-ups can be put together only once the bank has given its reference.
        let completed = self.tracking_today(rules, self.reference()).and_then(|today| today.find);
        if let Some(kept) = self.sent.as_mut().and_then(|sent| sent.tracking.as_mut()) {
            kept.find = kept.find.take().or(completed);
        }
        let overcharged =
            self.overcharge().filter(|latest| Some(*latest) != overcharge_before).map(|latest| {
                Event::Overcharged { operation: self.id.clone(), signed: latest.signed, taken: latest.taken }
            });
        let outcome = Event::Outcome { operation: self.id.clone(), state };
        self.step(rules, [outcome].into_iter().chain(overcharged), now)
    }

    /// Takes an operation in hand for recovery, if it is due, and sets when to look again.
    pub fn take_over(mut self, rules: &Rules, now: Timestamp) -> Option<Step> {
        self.due_at.filter(|due_at| *due_at <= now)?;
        // The wait doubles, since it is as long as the operation has been in this state.
        let wait = now.duration_since(self.changed_at).clamp(SignedDuration::from_secs(1), DAY);
        match self.state(now) {
            State::Expired => return Some(self.conclude(rules, State::Expired, now)),
            // Whoever sent it has died or stalled, and nobody knows what the bank did.
            State::Performing => return Some(self.conclude(rules, State::Unknown, now)),
            // A mandate has run its time.
            State::Performed(_) => self.due_at = None,
            State::Approved => self.due_at = Some((now + wait).min(self.revision.expires_at)),
            State::Failed(_) => {
                self.due_at = Some(now + wait).filter(|at| *at < self.changed_at + DOUBT_STAFF_FOR)
            }
            // It stays due even when nothing more can be tried, so that it is never quietly forgotten.
            _ => self.due_at = Some(now + wait),
        }
        Some(self.step(rules, [], now))
    }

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
    pub fn enquiry(&self, rules: &Rules, now: Timestamp) -> Option<Cleared<Enquiry>> {
        let ways = self.ways_to_find(rules);
        let is_open = matches!(self.state, State::Unknown | State::Performed(_)) || self.settled_by_staff;
        let reference = self.reference().map(str::to_owned);
        (is_open && !ways.is_empty()).then(|| {
            let enquiry =
                Enquiry { operation: self.id.clone(), action: self.action.clone(), reference, ways };
            Cleared::new(self.lookup_entry(rules, now), enquiry)
        })
    }

    /// Today's way comes second, for a catalog that was changed because its `find` was wrong.
    fn ways_to_find(&self, rules: &Rules) -> Vec<Tracking> {
        let Some(sent) = &self.sent else { return Vec::new() };
        let kept = sent.tracking.as_deref().cloned();
        let mut ways: Vec<Tracking> =
            kept.into_iter().chain(self.tracking_today(rules, self.reference())).collect();
        ways.retain(|way| way.find.is_some());
        ways.dedup();
        ways
    }

    /// Staff settle an outcome that the bank's API never confirmed, or correct what they settled before.
    pub fn settle(
        mut self,
        rules: &Rules,
        by: &Who,
        (outcome, reference): (Settlement, Option<&str>),
        now: Timestamp,
    ) -> Result<Step, &'static str> {
        let sent = self.sent.as_ref().filter(|_| self.state == State::Unknown || self.settled_by_staff).ok_or(
            "Its outcome is not unknown, and is not one that staff settled, so there is nothing to settle or correct.",
        )?;
        let reference =
            reference.map(|typed| text::line(typed, 255)).filter(|reference| !reference.is_empty());
        let state = match (outcome, &self.state) {
            (Settlement::Failed, _) if reference.is_some() => {
                return Err(
                    "A reference says that the bank carried it out, and the outcome says that it failed. Settle it as performed, or leave the reference empty.",
                );
            }
            (Settlement::Failed, State::Failed(_)) => {
                return Err("It is settled as failed already, so there is nothing to settle.");
            }
            // The bank could yet accept that attempt, after the customer had been told that nothing was paid.
            (Settlement::Failed, _) if now < sent.last_at + in_flight_for(rules) => {
                return Err("It has only just been sent again. Wait a minute, and look for it once more.");
            }
            (Settlement::Failed, _) => failed("The bank's staff found that it was not carried out."),
            (Settlement::Performed, State::Performed(known))
                if reference.is_none() || reference == known.reference =>
            {
                return Err(
                    "It is settled as performed already. To correct its reference, give the new one.",
                );
            }
            (Settlement::Performed, State::Performed(known)) => State::Performed(Receipt {
                reference,
                updates: known.updates.saturating_add(1),
                ..known.clone()
            }),
            (Settlement::Performed, _) => State::Performed(Receipt { reference, ..Receipt::default() }),
        };
        self.settled_by_staff = true;
        let settled = self.entry(rules, Event::Settled { operation: self.id.clone(), by: by.clone() }, now);
        let mut step = self.take_outcome(rules, state, now);
        if outcome == Settlement::Failed && !step.operation.ways_to_find(rules).is_empty() {
            step.operation.due_at = Some(now + SignedDuration::from_mins(1));
        }
        step.entries.insert(0, settled);
        Ok(step)
    }
}
