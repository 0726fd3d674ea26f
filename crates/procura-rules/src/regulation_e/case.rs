//! Validates the facts of a dispute, puts their times on the bank's calendar, and leaves out the transfers
//! that the regulation does not cover.

use jiff::civil::Date;

use super::AnalysisNotes;
use super::calendar::{BusinessDays, CalendarTime, StatedTime};
use super::facts::{DisputeFacts, DisputedTransfer, FactsError};
use crate::money::{Currency, Money};
use crate::text::day;

/// With the bound on an amount, this keeps every sum within an `i64`.
const MAX_TRANSFERS: usize = 10_000;

/// The facts of a dispute once they are known to be consistent, with each time as a day on the bank's
/// calendar. A date means what the field of [`DisputeFacts`] with the same or a similar name does.
pub(super) struct CheckedFacts<'a> {
    pub(super) facts: &'a DisputeFacts,
    pub(super) business_days: BusinessDays,
    /// The transfers that the regulation covers. There is at least one.
    pub(super) transfers: Vec<CoveredTransfer<'a>>,
    pub(super) notified: Date,
    /// When notice reached the bank, which starts the bank's own periods.
    pub(super) received: Date,
    pub(super) learned: Option<Date>,
    /// When the statement was sent. It is `None` if that was before every covered transfer.
    pub(super) statement_sent: Option<Date>,
    pub(super) extended_to: Option<Date>,
    pub(super) first_deposit: Option<Date>,
    pub(super) credited: Option<Date>,
    pub(super) determined: Option<Date>,
    pub(super) earlier_determined: Option<Date>,
    pub(super) earlier_error_found: Option<Date>,
    pub(super) reversal_notified: Option<Date>,
    currency: Currency,
}

/// A disputed transfer that Regulation E covers.
pub(super) struct CoveredTransfer<'a> {
    pub(super) facts: &'a DisputedTransfer,
    pub(super) day: Date,
    pub(super) is_before_notice: bool,
}

impl<'a> CheckedFacts<'a> {
    /// Validates `facts`. Returns `None` if the regulation covers none of the transfers.
    pub(super) fn of(facts: &'a DisputeFacts, notes: &mut AnalysisNotes) -> Result<Option<Self>, FactsError> {
        let notified = on_calendar(facts, "notified", facts.notified)?;
        let optional =
            |member, moment: Option<StatedTime>| moment.map(|at| on_calendar(facts, member, at)).transpose();
        let date = |member, moment| Ok::<_, FactsError>(optional(member, moment)?.map(|placed| placed.day));
        let since_notice = |member, moment| match optional(member, moment)? {
            Some(placed) if placed.is_before(notified) == Some(true) => {
                Err(FactsError::at(member, "this is before `notified`. Correct one of the two"))
            }
            placed => Ok(placed.map(|placed| placed.day)),
        };

        let learned = optional("learned", facts.learned)?;
        if learned.is_some_and(|learned| notified.is_before(learned) == Some(true)) {
            let problem = "this is after `notified`. Correct it, or leave it out if the bank knew first";
            return Err(FactsError::at("learned", problem));
        }
        if facts.new_account.is_some() && facts.first_deposit.is_some() {
            return Err(FactsError::at("new_account", "`first_deposit` settles this. Keep one of the two"));
        }
        let statement_sent = date("statement_sent", facts.statement_sent)?;
        let extended_to = date("extended_to", facts.extended_to)?;
        let first_deposit = date("first_deposit", facts.first_deposit)?;
        let received = since_notice("notice_received", facts.notice_received)?.unwrap_or(notified.day);
        let credited = since_notice("provisionally_credited", facts.provisionally_credited)?;
        let determined = since_notice("determined", facts.determined)?;
        // These may answer a notice that came before the one in `notified`.
        let earlier_determined = date("earlier_determined", facts.earlier_determined)?;
        let earlier_error_found = date("earlier_error_found", facts.earlier_error_found)?;
        let reversal_notified = since_notice("reversal_notified", facts.reversal_notified)?;

        let transfers = covered_transfers(facts, notified, notes)?;
        let Some(first) = transfers.iter().min_by_key(|transfer| transfer.day) else { return Ok(None) };
        // 1005.6(b)(3) and 1005.11(b)(1)(i) count only from a statement on which the transfer appears.
        match statement_sent {
            None => notes.assume("No statement has shown these transfers, so the 60 days have not begun."),
            Some(sent) if sent < first.day => notes.assume(format!(
                "The statement of {} came before these transfers, so it did not start the 60 days.",
                day(sent)
            )),
            Some(_) => {}
        }
        Ok(Some(Self {
            facts,
            business_days: BusinessDays {
                week: facts.business_days.clone().unwrap_or_default(),
                holidays: facts.holidays.clone().unwrap_or_default(),
            },
            notified: notified.day,
            received,
            learned: learned.map(|learned| learned.day),
            statement_sent: statement_sent.filter(|sent| *sent >= first.day),
            extended_to,
            first_deposit,
            credited,
            determined,
            earlier_determined,
            earlier_error_found,
            reversal_notified,
            currency: first.facts.amount.0.currency(),
            transfers,
        }))
    }

    /// The total, in cents, of the transfers for which `counts` is true.
    pub(super) fn sum(&self, counts: impl Fn(&CoveredTransfer<'_>) -> bool) -> i64 {
        let counted = self.transfers.iter().filter(|transfer| counts(transfer));
        counted.map(|transfer| transfer.facts.amount.0.minor_units()).sum()
    }

    pub(super) fn money(&self, cents: i64) -> Money {
        Money::new(cents, self.currency)
    }

    pub(super) fn dollars(&self, cents: i64) -> String {
        format!("${}", self.money(cents).grouped())
    }
}

fn covered_transfers<'a>(
    facts: &'a DisputeFacts,
    notified: CalendarTime,
    notes: &mut AnalysisNotes,
) -> Result<Vec<CoveredTransfer<'a>>, FactsError> {
    if facts.transfers.len() > MAX_TRANSFERS {
        let problem = format!("there are more than {MAX_TRANSFERS}. Add together those of one day");
        return Err(FactsError::at("transfers", &problem));
    }
    let mut transfers = Vec::new();
    let mut is_order_unknown = false;
    for (index, transfer) in facts.transfers.iter().enumerate() {
        let at = on_calendar(facts, &format!("transfers[{index}].date"), transfer.date)?;
        if transfer.amount.0.minor_units() == 0 {
            let problem = "this amount is zero. Correct it, or remove the transfer";
            return Err(FactsError::at(&format!("transfers[{index}].amount"), problem));
        }
        if transfer.wire == Some(true) {
            notes.exclude(format!(
                "The wire of ${} on {} is outside Regulation E, and is in none of the figures \
                 (12 CFR 1005.3(c)(3)).",
                transfer.amount.0.grouped(),
                day(at.day)
            ));
            continue;
        }
        let order = at.is_before(notified);
        is_order_unknown |= order.is_none();
        transfers.push(CoveredTransfer {
            facts: transfer,
            day: at.day,
            is_before_notice: order == Some(true),
        });
    }
    if facts.business_account == Some(true) {
        notes.exclude(
            "A business account is outside Regulation E, which covers accounts for personal, family or \
             household use (12 CFR 1005.2(b)(1)).",
        );
        return Ok(Vec::new());
    }
    if facts.transfers.is_empty() {
        notes.exclude("No payment here has taken money that has not come back, so there is no loss to share (12 CFR 1005.6(b)).");
    }
    if is_order_unknown {
        notes.assume(
            "A transfer was made on the day of notice, and a time is missing. It counts as after the notice, \
             in the customer's favour.",
        );
    }
    Ok(transfers)
}

/// Puts a time on the bank's calendar. `member` names it in any error.
fn on_calendar(facts: &DisputeFacts, member: &str, moment: StatedTime) -> Result<CalendarTime, FactsError> {
    moment.on_calendar(facts.time_zone.as_ref()).map_err(|problem| FactsError::at(member, problem))
}
