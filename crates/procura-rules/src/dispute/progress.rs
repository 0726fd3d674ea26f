//! What the bank has done about a dispute: its provisional credit and its decision, and so which deadline is next.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;
use std::fmt;

use jiff::Timestamp;
use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{Amendment, Dispute, DisputeError};
use crate::OperationId;
use crate::money::Money;
use crate::regulation_e::{Analysis, Calendar, Deadline, DisputeFacts, FactsError, RecordedTransfer};

/// Any earlier date is a slip in typing the year.
const EARLIEST_DAY: Date = date(2000, 1, 1);

/// Money that the bank has put back in the account while it investigates (12 CFR 1005.11(c)(2)(i)).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProvisionalCredit {
    /// The day of the credit, at the bank.
    pub on: Date,
    /// All that has been credited.
    pub amount: Money,
}

/// How the bank's investigation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DisputeDecision {
    /// The day of the decision, at the bank.
    pub on: Date,
    /// What the bank decided.
    pub outcome: DisputeOutcome,
}

/// Whether the bank found an error, which in Regulation E includes an unauthorized transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DisputeOutcome {
    /// The bank found the error that the customer reported.
    Upheld,
    /// The bank found an error in some of the payments, or of another amount.
    PartlyUpheld,
    /// The bank found no error.
    Denied,
}

impl fmt::Display for DisputeOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Upheld => "upheld",
            Self::PartlyUpheld => "partly upheld",
            Self::Denied => "denied",
        })
    }
}

/// One step in the bank's work on a dispute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DisputeStep {
    /// The bank credited the account. This replaces any credit that was recorded before.
    Credited(ProvisionalCredit),
    /// The bank decided. This replaces any decision that was recorded before.
    Decided(DisputeDecision),
    /// The bank took up a closed dispute again, which withdraws its decision.
    Reopened,
}

/// Completes a sentence that starts with the dispute's id.
impl fmt::Display for DisputeStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let day = crate::text::day;
        match self {
            Self::Credited(ProvisionalCredit { on, amount }) => {
                write!(f, "got a provisional credit of {amount} on {}", day(*on))
            }
            Self::Decided(DisputeDecision { on, outcome }) => write!(f, "was {outcome} on {}", day(*on)),
            Self::Reopened => f.write_str("was reopened"),
        }
    }
}

impl Dispute {
    /// This dispute after `step`. Only a closed dispute can be reopened, and only an open one takes another step.
    pub fn after(self, step: DisputeStep) -> Result<Self, DisputeError> {
        let dispute =
            Self { amendment: Some(Amendment::Progressed(step)), unanswered: BTreeSet::new(), ..self };
        match (step, dispute.closed_at) {
            (DisputeStep::Reopened, Some(_)) => Ok(Self { closed_at: None, decision: None, ..dispute }),
            (DisputeStep::Reopened, None) => Err(DisputeError::StillOpen),
            (_, Some(_)) => Err(DisputeError::Closed),
            (DisputeStep::Credited(credit), None) => {
                let topped_up = dispute.provisional_credit.filter(|_| dispute.has_uncredited());
                let first_credit = dispute.first_credit.or(topped_up);
                Ok(Self {
                    provisional_credit: Some(credit),
                    first_credit,
                    uncredited: BTreeSet::new(),
                    ..dispute
                })
            }
            (DisputeStep::Decided(decision), None) => Ok(Self { decision: Some(decision), ..dispute }),
        }
    }

    /// Ties the decision to the operations that it was about, before others join them.
    pub(super) fn set_decision_aside(&mut self) {
        if let Some(decision) = self.decision.take() {
            for operation in &self.operations {
                if let Entry::Vacant(entry) = self.earlier_decisions.entry(operation.clone()) {
                    entry.insert(decision);
                    self.unanswered.insert(operation.clone());
                }
            }
            self.uncredited.clear();
        }
        if self.closed_at.is_some() {
            self.unanswered.clear();
        }
    }

    /// Notes, before a `further` notice is added, which operations the bank's credit and decision do not cover.
    pub(super) fn keep_work_done(&mut self, further: &Self) {
        let was_decided = self.decision.is_some();
        self.set_decision_aside();
        self.earlier_decisions.retain(|operation, _| !further.operations.contains(operation));
        let added = &further.operations - &self.operations;
        let has_acted = self.provisional_credit.is_some() || was_decided || self.closed_at.is_some();
        // Staff may be adding what the first notice was about, so only the customer's own report starts new deadlines.
        if further.reports.is_empty() {
            self.further_notice = self.further_notice.filter(|_| added.is_empty() && !was_decided);
        } else if has_acted && !self.has_uncredited() {
            self.further_notice = Some(further.notified);
        }
        if has_acted {
            self.uncredited.extend(added);
        }
    }

    fn has_uncredited(&self) -> bool {
        !self.uncredited.is_disjoint(&self.operations)
    }

    /// What the bank has decided about one of the dispute's operations.
    pub fn decision_on(&self, operation: &OperationId) -> Option<DisputeDecision> {
        self.earlier_decisions.get(operation).copied().or(self.decision)
    }

    /// Whether the bank is still looking into one of the dispute's operations.
    pub fn is_undecided(&self, operation: &OperationId) -> bool {
        self.closed_at.is_none() && self.decision_on(operation).is_none()
    }

    /// The dispute as if the customer's further notice were the only one, for that notice's deadlines.
    pub fn as_of_further_notice(&self) -> Option<Self> {
        Some(Self {
            notified: self.further_notice?,
            further_notice: None,
            provisional_credit: None,
            ..self.clone()
        })
    }

    /// The credit that answers the first notice.
    fn credit_for_first_notice(&self) -> Option<ProvisionalCredit> {
        self.further_notice.and(self.first_credit).or(self.provisional_credit)
    }

    /// When the customer last reported one of its payments, if staff have not worked on it since.
    pub fn unanswered_report(&self) -> Option<Timestamp> {
        let is_untouched =
            self.closed_at.is_none() && matches!(self.amendment, None | Some(Amendment::Added));
        self.reports.last().filter(|_| is_untouched).map(|report| report.at)
    }

    /// Refuses dates that cannot be true, at a bank in this time zone. A wrong one would move a legal deadline.
    pub fn check_days(&self, zone: &TimeZone, now: Timestamp) -> Result<(), DisputeError> {
        let day_of = |time| zone.to_datetime(time).date();
        let notified = day_of(self.notified);
        let steps = [
            ("the provisional credit", self.provisional_credit.map(|credit| credit.on)),
            ("the decision", self.decision.map(|decision| decision.on)),
        ];
        let facts = [
            ("the notice", Some(notified)),
            ("learning of the loss", self.circumstances.learned.map(day_of)),
            ("the statement", self.circumstances.statement_sent),
        ];
        for (what, day) in facts.into_iter().chain(steps) {
            if day.is_some_and(|day| day < EARLIEST_DAY) {
                return Err(DisputeError::LongAgo(what));
            }
            if day.is_some_and(|day| day > day_of(now)) {
                return Err(DisputeError::DayToCome(what));
            }
        }
        if let Some((what, _)) = steps.into_iter().find(|(_, day)| day.is_some_and(|day| day < notified)) {
            return Err(DisputeError::BeforeNotice(what));
        }
        match self.provisional_credit.zip(self.decision) {
            Some((credit, decision)) if decision.on < credit.on => Err(DisputeError::CreditAfterDecision),
            _ => Ok(()),
        }
    }

    /// The facts for this dispute's Regulation E analysis, given what its payments took.
    pub fn facts(
        &self,
        calendar: &Calendar,
        transfers: &[RecordedTransfer],
    ) -> Result<DisputeFacts, FactsError> {
        let facts = DisputeFacts::of(calendar, self.notified, &self.circumstances, transfers)?;
        let unanswered = self.unanswered.intersection(&self.operations);
        let earlier: Vec<_> =
            unanswered.filter_map(|operation| self.earlier_decisions.get(operation)).collect();
        let upheld = earlier.iter().filter(|decision| decision.outcome != DisputeOutcome::Denied);
        let facts = facts.with_earlier_decisions(
            earlier.iter().map(|decision| decision.on).min(),
            upheld.map(|decision| decision.on).min(),
        );
        Ok(facts.with_steps(
            self.credit_for_first_notice().map(|credit| credit.on),
            self.decision.map(|decision| (decision.on, decision.outcome != DisputeOutcome::Denied)),
        ))
    }

    /// The earliest deadline that the bank has yet to meet, with its task in a few words. `further` is the analysis of
    /// [`Self::as_of_further_notice`]. The passing of time never moves it on, so a missed deadline stays until staff
    /// record the step that it asks for.
    pub fn next_deadline<'a>(
        &self,
        analysis: &'a Analysis,
        further: Option<&'a Analysis>,
    ) -> Option<OpenTask<'a>> {
        if self.closed_at.is_some() {
            return None;
        }
        if self.decision.is_some() {
            return task(analysis, "correction", "Correct the error and tell the customer")
                .or_else(|| task(analysis, "report", "Tell the customer"));
        }
        let of_earlier_decisions = [
            task(
                analysis,
                "earlier_correction",
                "Correct the error that was found and tell the customer, then decide or credit the rest",
            ),
            task(
                analysis,
                "earlier_report",
                "Tell the customer what was decided, then decide or credit the rest",
            ),
        ];
        let tasks = of_earlier_decisions.into_iter().chain([self.investigation_task(analysis, further)]);
        tasks.flatten().min_by_key(|(deadline, _)| deadline.date)
    }

    /// The earliest deadline for the operations that are not decided yet.
    fn investigation_task<'a>(
        &self,
        analysis: &'a Analysis,
        further: Option<&'a Analysis>,
    ) -> Option<OpenTask<'a>> {
        // What was decided before needs no credit, so the whole loss is no measure of one.
        let least = analysis.least_credit.filter(|_| self.earlier_decisions.is_empty());
        let of_latest_notice = |analysis| match self.provisional_credit {
            None => task(analysis, "investigation", "Decide, or give provisional credit"),
            Some(credit) if self.has_uncredited() && !is_late(credit, analysis) => {
                task(analysis, "investigation", "Decide, or credit the added payments too")
            }
            Some(credit)
                if !is_late(credit, analysis)
                    && least.is_some_and(|least| credit.amount.minor_units() < least.minor_units()) =>
            {
                task(analysis, "investigation", "Decide, or credit the rest of the disputed amount")
            }
            Some(credit) => after_credit(credit, analysis),
        };
        let Some(further) = further.and_then(of_latest_notice) else { return of_latest_notice(analysis) };
        let of_first_notice = self.credit_for_first_notice().filter(|_| self.earlier_decisions.is_empty());
        let of_first_notice = of_first_notice.and_then(|credit| after_credit(credit, analysis));
        of_first_notice.into_iter().chain([further]).min_by_key(|(deadline, _)| deadline.date)
    }
}

/// A deadline, and what the bank must do by then.
pub type OpenTask<'a> = (&'a Deadline, &'static str);

fn task<'a>(analysis: &'a Analysis, deadline: &str, what: &'static str) -> Option<OpenTask<'a>> {
    Some((analysis.deadlines.iter().find(|each| each.name == deadline)?, what))
}

fn is_late(credit: ProvisionalCredit, analysis: &Analysis) -> bool {
    analysis.deadlines.iter().any(|deadline| deadline.name == "investigation" && deadline.date < credit.on)
}

/// Only a credit that is made in time extends the investigation (12 CFR 1005.11(c)(2)(i)).
fn after_credit(credit: ProvisionalCredit, analysis: &Analysis) -> Option<OpenTask<'_>> {
    if is_late(credit, analysis) {
        task(analysis, "investigation", "Decide, since the credit came too late to give more time")
    } else {
        task(analysis, "extended_investigation", "Decide")
    }
}
