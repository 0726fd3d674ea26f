//! How the bank's replies, to an attempt or to a look-up, change the outcome of an operation that was sent.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Operation, OperationStep, Overcharge};
use crate::bank::{BankOutcome, BankUpdate};
use crate::outcome::{BankReceipt, FailureReason, OperationState, SettlementState};
use crate::record::Event;
use crate::{Code, Rules};

/// What the bank's own record of an operation last said. It outlasts a failure and a correction by staff.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LastBankStatus {
    is_accepted: bool,
    reference: Option<String>,
    status: Option<String>,
}

impl LastBankStatus {
    fn of(outcome: &BankOutcome) -> Option<Box<Self>> {
        let (BankOutcome::Accepted(receipt) | BankOutcome::Rejected(receipt)) = outcome else { return None };
        Some(Box::new(Self {
            is_accepted: matches!(outcome, BankOutcome::Accepted(_)),
            reference: receipt.reference.clone(),
            status: receipt.bank_status.clone(),
        }))
    }
}

pub(super) fn failed(description: &str) -> OperationState {
    OperationState::Failed(FailureReason::new(Code::BankRefused, description))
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
            reference: self.reference.clone().or(latest.reference),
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
            || updated.reference != self.reference
            || has_new_figures
            || self.settlement.is_some() && updated.settlement != self.settlement
            || updated.is_returned() != self.is_returned())
        .then(|| Self { updates: self.updates.saturating_add(1), ..updated })
    }

    /// `latest`, which owes nothing to this receipt, as the next in its series.
    pub(super) fn replaced_by(&self, latest: BankReceipt) -> Self {
        Self { updates: self.updates.saturating_add(1), ..latest }
    }
}

impl Operation {
    /// Applies what the bank said in reply to an attempt or a look-up. `None` where that changes nothing.
    pub fn apply_bank_update(
        mut self,
        rules: &Rules,
        update: BankUpdate,
        now: Timestamp,
    ) -> Option<OperationStep> {
        let before = self.sent.clone().filter(|_| update.operation == self.id)?;
        let word = LastBankStatus::of(&update.outcome);
        // Staff who corrected an outcome knew what the bank's API said, so saying it again does not undo that. But a
        // failure lets the agent pay again, so nothing overrules the word that the money has arrived.
        let is_settled = matches!(&update.outcome, BankOutcome::Accepted(receipt) if receipt.settlement == Some(SettlementState::Settled));
        if self.settled_by_staff && word == before.last_word && !is_settled {
            return None;
        }
        // A list that lags, or news that was delayed, may show as pending what the bank has since said that it rejected.
        let has_failed = matches!(self.state, OperationState::Failed(_));
        let is_rejection = matches!(update.outcome, BankOutcome::Rejected(_));
        let was_rejected = before.last_word.as_ref().is_some_and(|last| !last.is_accepted);
        let is_late_news = update.is_news && was_rejected && !is_rejection;
        if has_failed && (before.is_from_news || is_late_news) && !is_settled {
            return None;
        }
        let may_have_paid = matches!(&update.outcome, BankOutcome::Rejected(latest) if self.may_have_paid_before(rules, latest, now));
        let sent = self.sent.as_mut()?;
        if is_rejection {
            sent.resend_until = None;
            // News that confirms a failure changes no state, and must outlast an API that lags all the same.
            sent.is_from_news |= has_failed && update.is_news;
        }
        sent.last_word = word.or(sent.last_word.take());
        let Some(state) = self.state_after(update.outcome, before.attempts == 1, may_have_paid) else {
            return (self.sent != Some(before)).then(|| self.step(rules, [], now));
        };
        self.settled_by_staff = false;
        self.sent.as_mut()?.is_from_news = update.is_news;
        Some(self.take_outcome(rules, state, now))
    }

    /// A no may be about a resend, which a bank turns down because it has paid the first. So no word of the bank's
    /// fails what was sent more than once. Nor does a no fail a schedule that `may_have_paid` before it.
    fn state_after(
        &self,
        outcome: BankOutcome,
        was_sent_once: bool,
        may_have_paid: bool,
    ) -> Option<OperationState> {
        let is_payment = self.revision.terms.payment.is_some();
        Some(match (&self.state, outcome) {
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
            // A return is final, and a failure is not.
            (OperationState::Performed(_), BankOutcome::Rejected(_))
                if self.has_come_back() && was_sent_once =>
            {
                return None;
            }
            (OperationState::Performed(known), BankOutcome::Rejected(latest))
                if may_have_paid && !self.has_come_back() =>
            {
                if self.schedule_ended_at().is_some() {
                    return None;
                }
                OperationState::Performed(known.replaced_by(BankReceipt {
                    settlement: Some(SettlementState::Settled),
                    bank_status: latest.bank_status,
                    ..known.clone()
                }))
            }
            (OperationState::Performed(_), BankOutcome::Rejected(_))
                if self.schedule().is_some() && was_sent_once =>
            {
                failed("It was scheduled, and was then cancelled or rejected.")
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

    fn last_word(&self) -> Option<&LastBankStatus> {
        self.sent.as_ref()?.last_word.as_deref()
    }

    /// The reference to look it up by, which a failure does not take away.
    pub fn last_reference(&self) -> Option<&str> {
        self.reference().or_else(|| self.last_word()?.reference.as_deref())
    }

    /// Whether it failed by a refusal of the request itself, so that the bank is not known to have a record of it.
    pub(super) fn was_rejected_unrecorded(&self) -> bool {
        matches!(self.state, OperationState::Failed(_))
            && !self.settled_by_staff
            && self.last_word().is_none()
    }

    /// Whether the bank may yet say something that changes its outcome.
    pub(super) fn is_worth_asking_about(&self) -> bool {
        match self.state {
            OperationState::Unknown | OperationState::Performed(_) => true,
            OperationState::Failed(_) => self.settled_by_staff || self.revision.terms.payment.is_some(),
            _ => false,
        }
    }

    pub(super) fn take_outcome(
        mut self,
        rules: &Rules,
        state: OperationState,
        now: Timestamp,
    ) -> OperationStep {
        let overcharge_before = self.overcharge();
        self.note_end_of_schedule(&state, now);
        if let (OperationState::Performed(known), OperationState::Performed(latest)) = (&self.state, &state) {
            // It was performed when it was, and a receipt holds for as long as all that it says does.
            let holds = (&known.reference, known.settlement, known.charged)
                == (&latest.reference, latest.settlement, latest.charged);
            self.signed_receipt = self.signed_receipt.take().filter(|_| holds);
            self.state = state.clone();
        } else {
            self.signed_receipt = None;
            self.is_end_reported = false;
            self.enter(state.clone(), now);
        }
        // Some look-ups can be put together only once the bank has given its reference.
        let completed =
            self.sent.as_ref().and_then(|sent| self.tracking_today(rules, sent, self.last_reference())?.find);
        if let Some(kept) = self.sent.as_mut().and_then(|sent| sent.tracking.as_mut()) {
            kept.find = kept.find.take().or(completed);
        }
        self.schedule_poll(rules, now);
        let is_doubted = matches!(state, OperationState::Failed(_))
            && self.is_worth_asking_about()
            && !self.was_rejected_unrecorded();
        if is_doubted && !self.usable_trackings(rules).is_empty() {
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
}
