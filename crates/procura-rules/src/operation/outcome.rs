//! What became of an operation that was sent: by the bank's reply, by a look-up, or on the staff's word.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Operation, OperationStep, Overcharge, SignedMandate, in_flight_for};
use crate::bank::{BankOutcome, BankUpdate, ReplyFormat, StatusLookup, Tracking};
use crate::initiator::Initiator;
use crate::limits::DAY;
use crate::outcome::{BankReceipt, FailureReason, OperationState, SettlementState};
use crate::record::Event;
use crate::staff::SettledOutcome;
use crate::{Cleared, Code, Rules, text};

/// How long recovery goes on looking for an operation that has failed, in case staff or the bank's list were wrong.
const DOUBT_FAILURE_FOR: SignedDuration = SignedDuration::from_hours(24 * 7);

/// What the bank's own record of an operation last said. It outlasts a failure and a correction by staff.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct BankWord {
    is_accepted: bool,
    reference: Option<String>,
    status: Option<String>,
}

impl BankWord {
    fn of(heard: &BankOutcome) -> Option<Box<Self>> {
        let (BankOutcome::Accepted(receipt) | BankOutcome::Rejected(receipt)) = heard else { return None };
        Some(Box::new(Self {
            is_accepted: matches!(heard, BankOutcome::Accepted(_)),
            reference: receipt.reference.clone(),
            status: receipt.bank_status.clone(),
        }))
    }
}

fn failed(description: &str) -> OperationState {
    OperationState::Failed(FailureReason { code: Code::BankRefused, description: description.to_owned() })
}

impl BankReceipt {
    /// This receipt with the bank's latest word in it, unless that is nothing new.
    fn updated(&self, latest: BankReceipt) -> Option<Self> {
        // A list that lags may show a stage that the operation has left behind.
        let is_stale = match self.settlement {
            Some(SettlementState::Returned) => latest.settlement != self.settlement,
            Some(SettlementState::Settled) => latest.settlement == Some(SettlementState::Pending),
            Some(SettlementState::Pending) | None => false,
        };
        if is_stale {
            return None;
        }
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

    /// `latest`, which owes nothing to this receipt, as the next in its series.
    fn replaced_by(&self, latest: BankReceipt) -> Self {
        Self { updates: self.updates.saturating_add(1), ..latest }
    }
}

impl Operation {
    /// Applies what the bank said in reply to an attempt or a look-up. `None` where that changes nothing.
    pub fn learn(mut self, rules: &Rules, news: BankUpdate, now: Timestamp) -> Option<OperationStep> {
        let before = self.sent.clone().filter(|_| news.operation == self.id)?;
        let word = BankWord::of(&news.heard);
        // Staff who corrected an outcome knew what the bank's API said, so saying it again does not undo that. But a
        // failure lets the agent pay again, so nothing overrules the word that the money has arrived.
        let is_settled = matches!(&news.heard, BankOutcome::Accepted(receipt) if receipt.settlement == Some(SettlementState::Settled));
        if self.settled_by_staff && word == before.last_word && !is_settled {
            return None;
        }
        let sent = self.sent.as_mut()?;
        if matches!(news.heard, BankOutcome::Rejected(_)) {
            sent.resend_until = None;
        }
        sent.last_word = word.or(sent.last_word.take());
        let Some(state) = self.state_after(news.heard, before.attempts == 1) else {
            return (self.sent != Some(before)).then(|| self.step(rules, [], now));
        };
        self.settled_by_staff = false;
        Some(self.take_outcome(rules, state, now))
    }

    /// A no may be about a resend, which a bank turns down because it has paid the first. So no word of the bank's
    /// fails what was sent more than once.
    fn state_after(&self, heard: BankOutcome, was_sent_once: bool) -> Option<OperationState> {
        let is_payment = self.revision.terms.payment.is_some();
        Some(match (&self.state, heard) {
            // The bank only says again that the payee does not have the money.
            (OperationState::Failed(_), BankOutcome::Accepted(receipt))
                if receipt.settlement == Some(SettlementState::Returned) && !self.settled_by_staff =>
            {
                return None;
            }
            (
                OperationState::Performing | OperationState::Unknown | OperationState::Failed(_),
                BankOutcome::Accepted(receipt),
            ) => OperationState::Performed(receipt),
            (OperationState::Performing | OperationState::Unknown, BankOutcome::Rejected(_))
                if was_sent_once =>
            {
                failed("The bank rejected it.")
            }
            (OperationState::Performing | OperationState::Unknown, BankOutcome::Refused(reason))
                if was_sent_once =>
            {
                OperationState::Failed(reason)
            }
            (OperationState::Performing, BankOutcome::Unclear) => OperationState::Unknown,
            (OperationState::Performed(known), BankOutcome::Accepted(latest)) if self.settled_by_staff => {
                OperationState::Performed(known.replaced_by(latest))
            }
            // The known reference may be that of a resend, which the bank took at first and will never pay.
            (OperationState::Performed(known), BankOutcome::Accepted(latest))
                if !was_sent_once && latest.reference != known.reference =>
            {
                let is_final = known.settlement > Some(SettlementState::Pending);
                if is_final && latest.settlement != Some(SettlementState::Settled) {
                    return None;
                }
                OperationState::Performed(known.replaced_by(latest))
            }
            (OperationState::Performed(known), BankOutcome::Rejected(latest))
                if !was_sent_once && (known.reference.is_none() || latest.reference != known.reference) =>
            {
                return None;
            }
            (OperationState::Performed(_), BankOutcome::Rejected(_)) if is_payment && was_sent_once => {
                failed("The bank accepted it at first, and later rejected it.")
            }
            (OperationState::Performed(_), BankOutcome::Rejected(_)) if is_payment => OperationState::Unknown,
            // An application that is later denied was submitted all the same.
            (
                OperationState::Performed(known),
                BankOutcome::Accepted(latest) | BankOutcome::Rejected(latest),
            ) => OperationState::Performed(known.updated(latest)?),
            _ => return None,
        })
    }

    fn last_word(&self) -> Option<&BankWord> {
        self.sent.as_ref()?.last_word.as_deref()
    }

    /// The reference to look it up by, which a failure does not take away.
    fn last_reference(&self) -> Option<&str> {
        self.reference().or_else(|| self.last_word()?.reference.as_deref())
    }

    /// Whether it failed by a refusal of the request itself, so that the bank is not known to have a record of it.
    fn was_turned_away(&self) -> bool {
        matches!(self.state, OperationState::Failed(_))
            && !self.settled_by_staff
            && self.last_word().is_none()
    }

    /// Whether the bank may yet say something that changes its outcome.
    fn is_worth_asking_about(&self) -> bool {
        match self.state {
            OperationState::Unknown | OperationState::Performed(_) => true,
            OperationState::Failed(_) => self.settled_by_staff || self.revision.terms.payment.is_some(),
            _ => false,
        }
    }

    fn take_outcome(mut self, rules: &Rules, state: OperationState, now: Timestamp) -> OperationStep {
        let overcharge_before = self.overcharge();
        if let (OperationState::Performed(known), OperationState::Performed(latest)) = (&self.state, &state) {
            // It was performed when it was, and a receipt holds for as long as its reference does.
            self.signed_receipt = self.signed_receipt.take().filter(|_| known.reference == latest.reference);
            self.state = state.clone();
        } else {
            self.signed_receipt = None;
            self.is_end_reported = false;
            self.enter(state.clone(), now);
        }
        // Some look-ups can be put together only once the bank has given its reference.
        let completed = self.tracking_today(rules, self.last_reference()).and_then(|today| today.find);
        if let Some(kept) = self.sent.as_mut().and_then(|sent| sent.tracking.as_mut()) {
            kept.find = kept.find.take().or(completed);
        }
        let is_doubted = matches!(state, OperationState::Failed(_))
            && self.is_worth_asking_about()
            && !self.was_turned_away();
        if is_doubted && !self.ways_to_find(rules).is_empty() {
            self.due_at = Some(now + SignedDuration::from_mins(1));
        }
        let overcharged = self.overcharge().filter(|latest| Some(*latest) != overcharge_before).map(
            |Overcharge { signed, taken, is_unreadable }| Event::Overcharged {
                operation: self.id.clone(),
                signed,
                taken,
                is_unreadable,
            },
        );
        let outcome = Event::Outcome { operation: self.id.clone(), state };
        self.step(rules, [outcome].into_iter().chain(overcharged), now)
    }

    /// Claims an operation for recovery, if it is due, and sets when to look at it again.
    pub fn take_over(mut self, rules: &Rules, now: Timestamp) -> Option<OperationStep> {
        self.due_at().filter(|due_at| *due_at <= now)?;
        // The wait doubles, since it is as long as the operation has been in this state.
        let wait = now.duration_since(self.changed_at).clamp(SignedDuration::from_secs(1), DAY);
        match self.state(now) {
            OperationState::Expired => return Some(self.conclude(rules, OperationState::Expired, now)),
            // Whoever sent it has died or stalled, and nobody knows what the bank did.
            OperationState::Performing => return Some(self.conclude(rules, OperationState::Unknown, now)),
            // A mandate has run its time.
            OperationState::Performed(_) => {
                self.signed_mandate.iter_mut().for_each(SignedMandate::end);
                self.due_at = None;
            }
            OperationState::Approved => self.due_at = Some((now + wait).min(self.revision.expires_at)),
            OperationState::Failed(_) => {
                self.due_at = Some(now + wait).filter(|at| *at < self.changed_at + DOUBT_FAILURE_FOR)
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
    pub fn enquiry(&self, rules: &Rules, now: Timestamp) -> Option<Cleared<StatusLookup>> {
        let ways = self.ways_to_find(rules);
        (self.is_worth_asking_about() && !ways.is_empty()).then(|| {
            let enquiry = StatusLookup {
                operation: self.id.clone(),
                action: self.action.clone(),
                reference: self.last_reference().map(str::to_owned),
                was_resent: self.sent.as_ref().is_some_and(|sent| sent.attempts > 1),
                expects_no_row: self.was_turned_away(),
                ways,
            };
            Cleared::new(self.lookup_entry(rules, now), enquiry)
        })
    }

    /// Today's way comes second, for a catalog that was changed because its `find` was wrong.
    fn ways_to_find(&self, rules: &Rules) -> Vec<Tracking> {
        let Some(sent) = &self.sent else { return Vec::new() };
        let today = self.tracking_today(rules, self.last_reference());
        let kept = sent.tracking.as_deref().cloned().map(|kept| match &today {
            Some(today) => Tracking { format: kept.format.mended_by(&today.format), ..kept },
            None => kept,
        });
        let mut ways: Vec<Tracking> = kept.into_iter().chain(today).collect();
        ways.retain(|way| way.find.is_some());
        ways.dedup();
        ways
    }

    /// Whether it was sent, and its first attempt is over.
    pub fn can_be_settled(&self) -> bool {
        self.was_sent() && self.state != OperationState::Performing
    }

    /// Staff settle an outcome that the bank's API never confirmed, or correct one that it or they got wrong.
    pub fn settle(
        mut self,
        rules: &Rules,
        by: &Initiator,
        outcome: SettledOutcome,
        reference: Option<&str>,
        now: Timestamp,
    ) -> Result<OperationStep, &'static str> {
        let sent = self.sent.as_ref().filter(|_| self.can_be_settled()).ok_or(
            "It has not been sent to the bank, or is still on its way, so there is nothing to settle or correct.",
        )?;
        let reference =
            reference.map(|typed| text::line(typed, 255)).filter(|reference| !reference.is_empty());
        let state = match (outcome, &self.state) {
            (SettledOutcome::Failed, _) if reference.is_some() => {
                return Err(
                    "A reference says that the bank carried it out, and the outcome says that it failed. Settle it as performed, or leave the reference empty.",
                );
            }
            (SettledOutcome::Failed, OperationState::Failed(_)) => {
                return Err("It has failed already, so there is nothing to settle.");
            }
            // The bank could yet accept that attempt, after the customer had been told that nothing was paid.
            (SettledOutcome::Failed, _) if now < sent.last_at + in_flight_for(rules) => {
                return Err("It has only just been sent. Wait a minute, and look for it once more.");
            }
            (SettledOutcome::Failed, _) => failed("The bank's staff found that it was not carried out."),
            (SettledOutcome::Performed, OperationState::Performed(known)) if known.is_returned() => {
                OperationState::Performed(BankReceipt {
                    reference: reference.or_else(|| known.reference.clone()),
                    bank_status: None,
                    settlement: None,
                    ..known.replaced_by(known.clone())
                })
            }
            (SettledOutcome::Performed, OperationState::Performed(known))
                if reference.is_none() || reference == known.reference =>
            {
                return Err("It is performed already. To correct its reference, give the new one.");
            }
            (SettledOutcome::Performed, OperationState::Performed(known)) => {
                OperationState::Performed(BankReceipt {
                    reference,
                    updates: known.updates.saturating_add(1),
                    ..known.clone()
                })
            }
            (SettledOutcome::Performed, _) => {
                OperationState::Performed(BankReceipt { reference, ..BankReceipt::default() })
            }
        };
        self.settled_by_staff = true;
        let settled = self.entry(rules, Event::Settled { operation: self.id.clone(), by: by.clone() }, now);
        let mut step = self.take_outcome(rules, state, now);
        step.entries.insert(0, settled);
        Ok(step)
    }
}
