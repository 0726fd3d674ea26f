//! Who bears the transfers: the tiers of 1005.6, or the exception in 1005.2(m)(1).

use jiff::civil::Date;

use super::calendar::days_after;
use super::case::{CheckedFacts, CoveredTransfer};
use super::{AnalysisNotes, LiabilityReading};
use crate::text::day;

/// The most that a customer bears after timely notice: $50 (1005.6(b)(1)).
pub(super) const FIRST_TIER_CENTS: i64 = 5_000;
/// The most that a customer bears after late notice, until 60 days after the statement: $500 (1005.6(b)(2)).
const SECOND_TIER_CENTS: i64 = 50_000;

const UNAUTHORIZED: &str = "If the transfers count as unauthorized";
const AUTHORITY_EXCEEDED: &str = "If the customer gave the agent access, and it went beyond its authority";

/// The shares if the transfers count as unauthorized, so that the limits of 1005.6 apply.
pub(super) fn if_unauthorized(case: &CheckedFacts<'_>, notes: &mut AnalysisNotes) -> LiabilityReading {
    if let Some(unmet) = unmet_condition(case) {
        let working = vec![format!("{unmet}, so the customer bears nothing.")];
        return reading(case, UNAUTHORIZED, 0, "12 CFR 1005.6(a)", working);
    }
    assume_conditions(case, notes);

    let mut tiers = TierCalculation { case, working: Vec::new(), relies_on_prevention: false };
    if let Some(end) = case.extended_to {
        tiers.working.push(format!(
            "Because of the customer's circumstances, no time limit ends before {} (12 CFR 1005.6(b)(4)).",
            day(end)
        ));
    }
    // Comment 6(b)(3)-1: the first two tiers take what the third does not, so nothing counts twice.
    let missed = last_day_after_statement(case).filter(|last| case.notified > *last);
    let is_unlimited =
        |transfer: &CoveredTransfer<'_>| missed.is_some_and(|last| is_avoidable(case, transfer, last));
    let (limited, tier) =
        tiers.first_or_second_tier(|transfer| transfer.is_before_notice && !is_unlimited(transfer), notes);
    let unlimited = tiers.third_tier(missed);
    let TierCalculation { mut working, relies_on_prevention, .. } = tiers;
    if relies_on_prevention {
        notes.assume("The bank can show that notice in time would have stopped the later transfers.");
    }

    let mut cents = limited + unlimited;
    let mut citation = match (tier, missed) {
        (LiabilityTier::First, None) => "12 CFR 1005.6(b)(1)",
        (LiabilityTier::First, Some(_)) => "12 CFR 1005.6(b)(1) and (b)(3)",
        (LiabilityTier::Second, None) => "12 CFR 1005.6(b)(2)",
        (LiabilityTier::Second, Some(_)) => "12 CFR 1005.6(b)(2) and (b)(3)",
        (LiabilityTier::Neither, _) => "12 CFR 1005.6(b)(3)",
    };
    if let Some(cap) = case.facts.liability_cap.map(|cap| cap.0.minor_units()).filter(|cap| *cap < cents) {
        working.push(format!(
            "State law or the account agreement lowers the customer's share from {} to {}.",
            case.dollars(cents),
            case.dollars(cap)
        ));
        cents = cap;
        citation = "12 CFR 1005.6(b)(6)";
    }
    working.extend(after_notice(case));
    reading(case, UNAUTHORIZED, cents, citation, working)
}

/// The shares if the customer gave the agent access and it went beyond its authority. Transfers before the
/// notice are then not unauthorized, so nothing in 1005.6 limits the customer's share (comment 2(m)-2).
pub(super) fn if_authority_exceeded(
    case: &CheckedFacts<'_>,
    unauthorized: &LiabilityReading,
) -> LiabilityReading {
    if !case.facts.access_device {
        let same = "No card, code or other means of access was used, so the customer gave the agent none. \
                    The result is the same as for unauthorized transfers.";
        return LiabilityReading {
            title: AUTHORITY_EXCEEDED,
            working: vec![same.to_owned()],
            ..unauthorized.clone()
        };
    }
    let cents = case.sum(|transfer| transfer.is_before_notice);
    let mut working = vec![
        "A customer who gives someone access bears all of their transfers, until the bank is told to stop them."
            .to_owned(),
        format!(
            "The bank was told on {}. The transfers before that come to {}.",
            day(case.notified),
            case.dollars(cents)
        ),
    ];
    if case.facts.liability_cap.is_some() {
        let unapplied = "The lower limit in state law or the account agreement is not applied here. Its own \
                         words say whether it covers this case.";
        working.push(unapplied.to_owned());
    }
    working.extend(after_notice(case));
    reading(case, AUTHORITY_EXCEEDED, cents, "12 CFR 1005.2(m)(1) and comment 2(m)-2", working)
}

/// The first of the conditions of 1005.6(a) that the bank has not met.
pub(super) fn unmet_condition(case: &CheckedFacts<'_>) -> Option<&'static str> {
    let facts = case.facts;
    if facts.disclosures_made == Some(false) {
        Some("The bank did not give the customer the required disclosures")
    } else if facts.access_device && facts.device_accepted == Some(false) {
        Some("The customer never accepted the means of access")
    } else if facts.access_device && facts.means_to_identify == Some(false) {
        Some("The bank provided no way to identify the customer who held the means of access")
    } else {
        None
    }
}

fn assume_conditions(case: &CheckedFacts<'_>, notes: &mut AnalysisNotes) {
    let facts = case.facts;
    if facts.disclosures_made.is_none() {
        notes.assume("The bank gave the customer the required disclosures (12 CFR 1005.6(a)).");
    }
    if facts.access_device && facts.device_accepted.is_none() {
        notes.assume("The customer accepted the card, code or other means of access (12 CFR 1005.6(a)).");
    }
    if facts.access_device && facts.means_to_identify.is_none() {
        notes.assume("The bank provided a way to identify the customer, such as a PIN (12 CFR 1005.6(a)).");
    }
}

/// The close of the two business days of 1005.6(b)(1), as extended under (b)(4).
pub(super) fn last_day_after_learning(case: &CheckedFacts<'_>) -> Option<Date> {
    let learned = case.learned.filter(|_| case.facts.access_device)?;
    Some(case.business_days.after(learned, 2)).max(case.extended_to)
}

/// The close of the 60 days of 1005.6(b)(3), as extended under (b)(4).
pub(super) fn last_day_after_statement(case: &CheckedFacts<'_>) -> Option<Date> {
    Some(days_after(case.statement_sent?, 60)).max(case.extended_to)
}

/// Whether notice by `last` would have stopped a transfer, which is for the bank to establish.
fn is_avoidable(case: &CheckedFacts<'_>, transfer: &CoveredTransfer<'_>, last: Date) -> bool {
    is_during_delay(transfer, last) && preventable(case, transfer) != Some(false)
}

fn is_during_delay(transfer: &CoveredTransfer<'_>, last: Date) -> bool {
    transfer.is_before_notice && transfer.day > last
}

fn preventable(case: &CheckedFacts<'_>, transfer: &CoveredTransfer<'_>) -> Option<bool> {
    transfer.facts.preventable.or(case.facts.preventable)
}

/// Which limit applies to the transfers up to 60 days after the statement.
enum LiabilityTier {
    /// The $50 limit, for timely notice.
    First,
    /// The $500 limit, for late notice.
    Second,
    /// No access device was used, so the customer bears none of those transfers.
    Neither,
}

/// Works out the customer's share tier by tier, and writes down each step. Amounts are in cents.
struct TierCalculation<'a> {
    case: &'a CheckedFacts<'a>,
    working: Vec<String>,
    /// Whether a figure rests on a `preventable` that the facts leave out.
    relies_on_prevention: bool,
}

impl TierCalculation<'_> {
    /// The customer's share of the transfers for which `counts` is true, and the limit that applied.
    fn first_or_second_tier(
        &mut self,
        counts: impl Fn(&CoveredTransfer<'_>) -> bool,
        notes: &mut AnalysisNotes,
    ) -> (i64, LiabilityTier) {
        let case = self.case;
        // The first two tiers apply only if an access device was used (comment 6(b)(3)-2).
        if !case.facts.access_device {
            self.working.push(
                "No card, code or other means of access was used, so the customer bears nothing until 60 days \
                 after the statement."
                    .to_owned(),
            );
            return (0, LiabilityTier::Neither);
        }
        let notice_day = day(case.notified);
        let Some(last) = last_day_after_learning(case) else {
            // Comment 6(b)(1)-2: that a statement was sent does not prove that the customer knew.
            notes.assume("The customer told the bank within two business days of learning of the problem.");
            self.working
                .push(format!("The customer told the bank on {notice_day}, which is taken to be in time."));
            return (self.first_tier(case.sum(counts)), LiabilityTier::First);
        };
        let is_timely = case.notified <= last;
        self.working.push(format!(
            "After learning of the problem, the customer had until the end of {} to tell the bank. They did so \
             on {notice_day}, which was {}.",
            day(last),
            if is_timely { "in time" } else { "late" }
        ));
        if is_timely {
            return (self.first_tier(case.sum(counts)), LiabilityTier::First);
        }

        // Read to the letter, (b)(2)(i) would make late notice cheaper than timely notice.
        if case.sum(|transfer| counts(transfer) && Some(transfer.day) <= case.learned) > 0 {
            notes.assume(
                "Transfers up to the day that the customer learned of the problem count toward the $50.",
            );
        }
        let early = case.sum(|transfer| counts(transfer) && transfer.day <= last);
        let first = early.min(FIRST_TIER_CENTS);
        self.working.push(format!(
            "Of the {} taken by the end of {}, the customer bears {}.",
            case.dollars(early),
            day(last),
            case.dollars(first)
        ));
        let later = self.during_delay(last, counts);
        let cents = (first + later).min(SECOND_TIER_CENTS);
        self.working.push(format!(
            "Notice in time would have saved another {}. The customer bears that too, up to $500 in all. That \
             makes {}.",
            case.dollars(later),
            case.dollars(cents)
        ));
        (cents, LiabilityTier::Second)
    }

    fn first_tier(&mut self, taken: i64) -> i64 {
        let cents = taken.min(FIRST_TIER_CENTS);
        let taken = self.case.dollars(taken);
        let share = self.case.dollars(cents);
        self.working.push(format!(
            "The $50 limit applies to {taken} taken before notice. The customer bears {share}."
        ));
        cents
    }

    /// The customer's unlimited share, if they `missed` the last day to report what the statement showed
    /// (1005.6(b)(3)).
    fn third_tier(&mut self, missed: Option<Date>) -> i64 {
        let Some(last) = missed else {
            if last_day_after_statement(self.case).is_some() {
                self.working.push(
                    "The customer told the bank within the time allowed after the statement.".to_owned(),
                );
            }
            return 0;
        };
        let cents = self.during_delay(last, |_| true);
        self.working.push(format!(
            "The time to report what the statement showed ended on {}. Notice by then would have saved {}. \
             The customer bears all of that, with no limit.",
            day(last),
            self.case.dollars(cents)
        ));
        cents
    }

    /// The total of the transfers that notice by the day `last` would have stopped.
    fn during_delay(&mut self, last: Date, counts: impl Fn(&CoveredTransfer<'_>) -> bool) -> i64 {
        let case = self.case;
        let sum = |fact| {
            case.sum(|transfer| {
                counts(transfer) && is_during_delay(transfer, last) && preventable(case, transfer) == fact
            })
        };
        let shown = sum(Some(true));
        let assumed = sum(None);
        let unshown = sum(Some(false));
        self.relies_on_prevention |= assumed > 0;
        if unshown > 0 {
            self.working.push(format!(
                "The bank cannot show that notice by {} would have stopped {} of the later transfers.",
                day(last),
                case.dollars(unshown)
            ));
        }
        shown + assumed
    }
}

fn after_notice(case: &CheckedFacts<'_>) -> Option<String> {
    let cents = case.sum(|transfer| !transfer.is_before_notice);
    (cents > 0).then(|| format!("The bank bears all of the {} taken after notice.", case.dollars(cents)))
}

fn reading(
    case: &CheckedFacts<'_>,
    title: &'static str,
    cents: i64,
    citation: &'static str,
    working: Vec<String>,
) -> LiabilityReading {
    let bank_liability = case.money(case.sum(|_| true) - cents);
    LiabilityReading { title, consumer_liability: case.money(cents), bank_liability, citation, working }
}
