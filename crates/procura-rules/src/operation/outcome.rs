//! What became of an operation that was sent: by the bank's reply, by a look-up, or on the staff's word.

use jiff::{SignedDuration, Timestamp};

use super::{Operation, Reason, Receipt, State, in_flight_for};
use crate::bank::{Enquiry, Heard, News};
use crate::limits::DAY;
use crate::record::{Event, Step, Who};
use crate::staff::Settlement;
use crate::{Cleared, Code, Rules, text};

impl Operation {
    /// Takes what the bank said. `None` where that changes nothing.
    pub fn learn(mut self, rules: &Rules, news: News, now: Timestamp) -> Option<Step> {
        let attempts = self.sent.as_ref().filter(|_| news.operation == self.id)?.attempts;
        let state = match (&mut self.state, news.heard) {
            (State::Performing | State::Unknown, Heard::Accepted(receipt)) => State::Performed(receipt),
            (State::Performing | State::Unknown, Heard::Rejected(_)) => State::Failed(Reason {
                code: Code::BankRefused,
                description: "The bank rejected it.".to_owned(),
            }),
            // A refused second attempt proves nothing about the first.
            (State::Performing | State::Unknown, Heard::Refused(reason)) if attempts == 1 => {
                State::Failed(reason)
            }
            (State::Performing, Heard::Unclear) => State::Unknown,
            (State::Performed(known), Heard::Accepted(latest) | Heard::Rejected(latest))
                if latest.bank_status.is_some() && latest.bank_status != known.bank_status =>
            {
                known.bank_status = latest.bank_status;
                let event = Event::Outcome { operation: self.id.clone(), state: self.state.clone() };
                return Some(self.step(rules, [event], now));
            }
            _ => return None,
        };
        Some(self.conclude(rules, state, now))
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
            // It stays due even when nothing more can be tried, so that it is never quietly forgotten.
            _ => self.due_at = Some(now + wait),
        }
        Some(self.step(rules, [], now))
    }

    /// A look-up of what became of it, where it was sent and the catalog has one. It needs no live
    /// grant: it sends nothing, and the customer is owed the answer.
    pub fn enquiry<'r>(&self, rules: &'r Rules, now: Timestamp) -> Option<Cleared<Enquiry<'r>>> {
        let reference = match &self.state {
            State::Unknown => None,
            State::Performed(receipt) => receipt.reference.clone(),
            _ => return None,
        };
        let (name, action) = rules.catalog.action(self.action.as_str())?;
        let find = action.outcome.as_ref()?.find.as_ref()?;
        if reference.is_none() && (find.key.is_none() || find.request.uses("operation.reference")) {
            return None;
        }
        let amounts = rules.catalog.amounts(action);
        let mut values = self.arguments(rules, name, action).ok()?.for_bank(amounts, None);
        values.set("customer.id", self.customer.as_str());
        values.set("agent.id", self.agent.id.as_str());
        values.set("grant.id", self.grant.as_str());
        values.set("operation.key", self.id.as_str());
        values.set("operation.reference", reference.clone());
        let enquiry = Enquiry { operation: self.id.clone(), action, amounts, reference, values };
        Some(Cleared::new(self.lookup_entry(rules, now), enquiry))
    }

    /// Staff settle an outcome that the bank's API never confirmed.
    pub fn settle(
        self,
        rules: &Rules,
        by: &Who,
        (outcome, reference): (Settlement, Option<&str>),
        now: Timestamp,
    ) -> Result<Step, &'static str> {
        let sent = self
            .sent
            .as_ref()
            .filter(|_| self.state == State::Unknown)
            .ok_or("Its outcome is not unknown, so there is nothing to settle.")?;
        let state = match outcome {
            // The bank could yet accept that attempt, after the customer had been told that nothing was paid.
            Settlement::Failed if now < sent.last_at + in_flight_for(rules) => {
                return Err("It has only just been sent again. Wait a minute, and look for it once more.");
            }
            Settlement::Failed => {
                let description = "The bank's staff found that it was not carried out.".to_owned();
                State::Failed(Reason { code: Code::BankRefused, description })
            }
            Settlement::Performed => {
                let reference =
                    reference.map(|typed| text::line(typed, 255)).filter(|reference| !reference.is_empty());
                State::Performed(Receipt { reference, ..Receipt::default() })
            }
        };
        let settled = self.entry(rules, Event::Settled { operation: self.id.clone(), by: by.clone() }, now);
        let mut step = self.conclude(rules, state, now);
        step.entries.insert(0, settled);
        Ok(step)
    }
}
