//! By when the customer and the bank must act: 1005.11, and the customer's two limits in 1005.6.

use jiff::civil::Date;

use super::calendar::days_after;
use super::case::{CheckedFacts, CoveredTransfer};
use super::facts::WrittenConfirmation;
use super::liability::{self, FIRST_TIER_CENTS};
use super::{AnalysisNotes, Deadline};
use crate::text::day;

/// Every deadline that applies to `case`, earliest first.
pub(super) fn of(case: &CheckedFacts<'_>, notes: &mut AnalysisNotes) -> Vec<Deadline> {
    let mut list = DeadlineList { case, deadlines: Vec::new() };
    list.add_customer_deadlines();
    if is_bank_bound(case, notes) {
        list.add_bank_deadlines(notes);
    }
    let mut deadlines = list.deadlines;
    deadlines.sort_by_key(|deadline| deadline.date);

    if case.facts.business_days.is_none() {
        notes.assume("The bank's business days are Monday to Friday.");
    }
    let mut years: Vec<_> = deadlines.iter().map(|deadline| deadline.date.year()).collect();
    years.dedup();
    for year in years.into_iter().filter(|year| !case.business_days.has_holidays_in(*year)) {
        notes.assume(format!("The bank lists no holidays in {year}, so none is counted."));
    }
    deadlines
}

/// The last day on which a notice obliges the bank to investigate: 60 days after the statement
/// (1005.11(b)(1)(i)). An extension under 1005.6(b)(4) does not move it.
fn last_day_for_notice(case: &CheckedFacts<'_>) -> Option<Date> {
    case.statement_sent.map(|sent| days_after(sent, 60))
}

/// Whether the bank's own deadlines apply. A late notice frees it from those of 1005.11, though not from the
/// limits of 1005.6 (comment 11(b)(1)-7).
fn is_bank_bound(case: &CheckedFacts<'_>, notes: &mut AnalysisNotes) -> bool {
    let Some(last) = last_day_for_notice(case).filter(|last| case.received > *last) else { return true };
    notes.exclude(format!(
        "The notice reached the bank after {}, so its deadlines do not bind it for the transfers on that \
         statement. The limits on the customer's share still apply (12 CFR 1005.11(b)(1)(i) and comment \
         11(b)(1)-7).",
        day(last)
    ));
    let has_later = case.transfers.iter().any(|transfer| Some(transfer.day) >= case.statement_sent);
    if has_later {
        notes.assume(
            "The notice was in time for transfers on later statements. The bank's deadlines are for those.",
        );
    }
    has_later
}

/// Collects the deadlines of one dispute.
struct DeadlineList<'a> {
    case: &'a CheckedFacts<'a>,
    deadlines: Vec<Deadline>,
}

impl DeadlineList<'_> {
    fn add(&mut self, name: &'static str, date: Date, citation: &'static str, duty: impl Into<String>) {
        self.deadlines.push(Deadline { name, date, duty: duty.into(), citation });
    }

    fn add_customer_deadlines(&mut self) {
        if let Some(date) = liability::last_day_after_learning(self.case) {
            let duty = "The customer tells the bank of the loss or theft, to keep the $50 limit.";
            self.add("notice_of_loss", date, "12 CFR 1005.6(b)(1)", duty);
        }
        if let Some(date) = liability::last_day_after_statement(self.case) {
            let duty = "The customer reports what the statement showed, to avoid bearing later transfers.";
            self.add("notice_after_statement", date, "12 CFR 1005.6(b)(3)", duty);
        }
        if let Some(date) = last_day_for_notice(self.case) {
            let duty = "The customer's notice reaches the bank, for the bank's deadlines to apply.";
            self.add("notice_of_error", date, "12 CFR 1005.11(b)(1)(i)", duty);
        }
    }

    fn add_bank_deadlines(&mut self, notes: &mut AnalysisNotes) {
        let case = self.case;
        let is_new = is_new_account(case);
        let is_slow =
            |t: &CoveredTransfer<'_>| t.facts.point_of_sale == Some(true) || t.facts.foreign == Some(true);
        let (business_days, short_citation) =
            if is_new { (20, "12 CFR 1005.11(c)(1) and (c)(3)(i)") } else { (10, "12 CFR 1005.11(c)(1)") };
        let (days, long_citation) = if is_new || case.transfers.iter().any(is_slow) {
            (90, "12 CFR 1005.11(c)(2) and (c)(3)(ii)")
        } else {
            notes.assume("No transfer was on a new account, began abroad, or was a debit card purchase.");
            (45, "12 CFR 1005.11(c)(2)")
        };
        if case.facts.notice_received.is_none() {
            notes.assume("The notice reported an error, and reached the bank on the day that it was given.");
        }
        let short = case.business_days.after(case.received, business_days);
        let long = days_after(case.received, days);

        if case.facts.written_confirmation.is_some() {
            let duty = "The customer confirms the spoken notice in writing, as the bank asked.";
            self.add(
                "written_confirmation",
                case.business_days.after(case.received, 10),
                "12 CFR 1005.11(b)(2)",
                duty,
            );
        }
        let duty =
            format!("The bank decides whether there was an error. It has {business_days} business days.");
        self.add("investigation", short, short_citation, duty);

        let may_need_longer = case.determined.is_none_or(|determined| determined > short);
        if may_need_longer {
            let is_credit_owed = self.provisional_credit(short, notes);
            let condition = if is_credit_owed { " and has credited the account in time" } else { "" };
            let duty = format!("If it needs longer{condition}, the bank decides within {days} days.");
            self.add("extended_investigation", long, long_citation, duty);
        }
        if let Some(credited) = case.credited {
            self.credit_notice(credited);
        }
        self.after_deciding(
            "correction",
            "report",
            case.determined.unwrap_or(short),
            may_need_longer && case.determined.is_some(),
        );
        if case.determined.is_none() {
            self.after_deciding("extended_correction", "extended_report", long, true);
            notes.assume(
                "The bank decides on the last day allowed. If it acts sooner, what follows is due sooner.",
            );
        }
        self.after_earlier_decisions();
        if let Some(notified) = case.reversal_notified {
            let duty = "Having taken back the credit, the bank still pays checks and recurring payments that \
                        the credit would have covered, with no overdraft fee, through this day.";
            self.add(
                "honor_payments",
                case.business_days.after(notified, 5),
                "12 CFR 1005.11(d)(2)(ii)",
                duty,
            );
        }
    }

    /// Adds the deadline for a provisional credit, which the bank owes if it investigates past the day
    /// `short`. Returns false, and adds none, if the bank is excused from it.
    fn provisional_credit(&mut self, short: Date, notes: &mut AnalysisNotes) -> bool {
        let case = self.case;
        let excuse = if case.facts.written_confirmation == Some(WrittenConfirmation::NotReceived) {
            Some(("the written confirmation that it asked for did not come in time", 'A'))
        } else {
            (case.facts.regulation_t_account == Some(true))
                .then_some(("this is a securities credit account", 'B'))
        };
        if let Some((reason, clause)) = excuse {
            notes.exclude(format!(
                "The bank need not credit the account while it investigates, because {reason} \
                 (12 CFR 1005.11(c)(2)(i)({clause}))."
            ));
            return false;
        }
        let mut duty =
            "If it needs longer, the bank credits the disputed amount for now, with any interest.".to_owned();
        let cap = case.facts.liability_cap.map_or(FIRST_TIER_CENTS, |cap| cap.0.minor_units());
        let disputed = case.sum(|_| true);
        let may_withhold = liability::unmet_condition(case).is_none();
        let withheld = if may_withhold { FIRST_TIER_CENTS.min(cap).min(disputed) } else { 0 };
        notes.least_credit = Some(case.money(disputed - withheld));
        if withheld > 0 {
            duty += &format!(
                " It may hold back up to {} if it has reason to believe that a transfer was unauthorized.",
                case.dollars(withheld)
            );
        }
        self.add("provisional_credit", short, "12 CFR 1005.11(c)(2)(i)", duty);
        if case.credited.is_none() {
            self.credit_notice(short);
        }
        true
    }

    fn credit_notice(&mut self, credited: Date) {
        let duty = format!(
            "If the bank credits the account on {}, it tells the customer the amount and date.",
            day(credited)
        );
        let date = self.case.business_days.after(credited, 2);
        self.add("provisional_credit_notice", date, "12 CFR 1005.11(c)(2)(ii)", duty);
    }

    /// Adds what the bank owes for the transfers that it has decided, while it still looks into the rest.
    fn after_earlier_decisions(&mut self) {
        let case = self.case;
        if let Some(found) = case.earlier_error_found {
            let duty = format!("The bank corrects the error that it found on {}.", day(found));
            self.add("earlier_correction", case.business_days.after(found, 1), "12 CFR 1005.11(c)(1)", duty);
        }
        if let Some(decided) = case.earlier_determined {
            let duty = format!("The bank tells the customer what it decided on {}.", day(decided));
            let date = case.business_days.after(decided, 3);
            self.add("earlier_report", date, "12 CFR 1005.11(c)(1) and (d)(1)", duty);
        }
    }

    /// Adds the deadlines to correct an error and to report the result, under the names `correction` and
    /// `report`.
    fn after_deciding(
        &mut self,
        correction: &'static str,
        report: &'static str,
        decided: Date,
        took_longer: bool,
    ) {
        let case = self.case;
        let lead = format!("If the bank decides on {}, it", day(decided));
        let (correcting, reporting) = if took_longer {
            ("12 CFR 1005.11(c)(2)(iii)", "12 CFR 1005.11(c)(2)(iv) and (d)(1)")
        } else {
            ("12 CFR 1005.11(c)(1)", "12 CFR 1005.11(c)(1) and (d)(1)")
        };
        if case.facts.error_found != Some(false) {
            let duty = format!("{lead} corrects any error by this day.");
            self.add(correction, case.business_days.after(decided, 1), correcting, duty);
        }
        let duty = format!(
            "{lead} tells the customer the result. If it found no error, or a different one, it explains in \
             writing and offers the documents that it relied on."
        );
        self.add(report, case.business_days.after(decided, 3), reporting, duty);
    }
}

/// Whether a transfer came within 30 days after the first deposit, which gives the bank longer
/// (1005.11(c)(3)).
fn is_new_account(case: &CheckedFacts<'_>) -> bool {
    case.first_deposit.map_or(case.facts.new_account == Some(true), |first| {
        let window = first..=days_after(first, 30);
        case.transfers.iter().any(|transfer| window.contains(&transfer.day))
    })
}
