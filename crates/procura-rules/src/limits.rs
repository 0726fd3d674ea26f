//! Spending limits: for one payment, a rolling day and a rolling 30 days, fees included.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::money::Money;
use crate::{Code, Refusal};

/// The window of the daily limit: any 24 hours, not a calendar day.
pub const DAY: SignedDuration = SignedDuration::from_hours(24);
/// The window of the monthly limit: any 30 days, not a calendar month.
pub const MONTH: SignedDuration = SignedDuration::from_hours(24 * 30);

/// A set of spending limits. Fees count toward each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The most in one payment.
    pub payment: Money,
    /// The most in any 24 hours.
    pub day: Money,
    /// The most in any 30 days.
    pub month: Money,
}

/// The `[limits]` table of the configuration.
#[derive(Clone, Copy, Debug)]
pub struct LimitsPolicy {
    /// The limits that the consent form is filled in with at first.
    pub suggested: Limits,
    /// The bank's cap on one customer, across all their agents.
    pub customer: Limits,
    /// How many operations may wait for approval under one grant, so that an agent cannot pester its
    /// customer.
    pub waiting: u32,
}

/// How much has been spent recently, in minor units such as cents. It counts every operation that was, or may
/// have been, performed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spent {
    /// The total for the last 24 hours.
    pub day: i64,
    /// The total for the last 30 days.
    pub month: i64,
}

/// What one payment takes of each limit. A payment that is made at once takes its whole amount of all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Demand {
    /// The most that it pays at one time, and so also in 24 hours.
    pub at_once: Money,
    /// The most that it pays in any 30 days.
    pub in_a_month: Money,
}

impl From<Money> for Demand {
    fn from(debit: Money) -> Self {
        Self { at_once: debit, in_a_month: debit }
    }
}

/// As the subject of a sentence.
impl fmt::Display for Demand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { at_once, in_a_month } = self;
        if at_once == in_a_month {
            write!(f, "{at_once}, with fees,")
        } else {
            write!(f, "{at_once} each time and up to {in_a_month} in 30 days, with fees,")
        }
    }
}

impl Spent {
    /// Counts one more payment.
    pub(crate) fn add(&mut self, demand: Demand) {
        self.day = self.day.saturating_add(demand.at_once.minor_units());
        self.month = self.month.saturating_add(demand.in_a_month.minor_units());
    }
}

/// What one customer has spent recently through agents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SpendingTotals {
    /// The spending through the agent in question, under all the grants that it has had.
    pub agent: Spent,
    /// The spending through all of the customer's agents.
    pub customer: Spent,
}

/// A period of which a restored store has no record. Any amount that the limits allowed may have been paid in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForgottenPeriod {
    /// The time of the last record that was restored.
    pub from: Timestamp,
    /// The time of the restore.
    pub until: Timestamp,
}

impl ForgottenPeriod {
    /// Adds this period to the `earlier` ones, and drops those that no limit's window reaches. Periods less than a day
    /// apart become one, so that no day counts twice and the list stays short.
    pub(crate) fn add_to(self, earlier: &mut Vec<Self>) {
        earlier.retain(|period| self.until < period.until + MONTH);
        let joined = earlier.pop_if(|last| self.from < last.until + DAY);
        earlier.push(Self { from: joined.map_or(self.from, |last| last.from.min(self.from)), ..self });
    }

    /// `spent`, and a whole `day_limit` for each day or part of a day of this period that lies in each window.
    fn added_to(self, spent: Spent, day_limit: Money, now: Timestamp) -> Spent {
        let assumed = |window: SignedDuration| {
            let overlap = self.until.duration_since(self.from.min(self.until).max(now - window));
            let days = if overlap.is_negative() { 0 } else { overlap.as_secs() / DAY.as_secs() + 1 };
            day_limit.minor_units().saturating_mul(days)
        };
        Spent {
            day: spent.day.saturating_add(assumed(DAY)),
            month: spent.month.saturating_add(assumed(MONTH)),
        }
    }
}

impl LimitsPolicy {
    /// Checks that `demand` fits even if the agent's `own` limits and the bank's were used up all through `periods`.
    pub(crate) fn check_despite(
        &self,
        periods: &[ForgottenPeriod],
        own: Limits,
        totals: SpendingTotals,
        demand: Demand,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let check = |limits: Limits, spent| limits.check(limits.assumed_spent(periods, spent, now), demand);
        check(own, totals.agent).and_then(|()| check(self.customer, totals.customer)).map_err(|_| {
            let text = "may be over a limit: the bank's records were restored, and may lack recent payments. That \
                        lasts a day or more. The customer can pay at the bank themselves.";
            Refusal::new(Code::OverLimit, format!("{demand} {text}"))
        })
    }

    /// Checks `demand` against the limits that the customer `granted`, then the bank's `cap` on this agent,
    /// and then the bank's limits on all of the customer's agents together.
    pub(crate) fn check(
        &self,
        granted: Option<Limits>,
        cap: Option<Limits>,
        totals: SpendingTotals,
        demand: Demand,
    ) -> Result<(), Refusal> {
        let Some(granted) = granted else {
            let text = "The customer has set no spending limits for this agent. Call request_access to ask for some.";
            return Err(Refusal::new(Code::OverLimit, text));
        };
        granted.check(totals.agent, demand).map_err(|excess| {
            let next = "Do not split the payment. Call request_access with the limit that you need, for a link at which \
                        the customer can raise it. Or they can pay at the bank themselves.";
            Refusal::new(Code::OverLimit, format!("{demand} is over the customer's {excess}. {next}")).over(format!("your {excess}"))
        })?;
        if let Some(Err(excess)) = cap.map(|cap| cap.check(totals.agent, demand)) {
            let text = format!(
                "{demand} is over the bank's {excess}, for this agent. The customer can pay at the bank themselves."
            );
            return Err(Refusal::new(Code::OverLimit, text).over(format!("our {excess}")));
        }
        // This refusal does not say how much is left, because that would tell this agent what the others have
        // spent.
        self.customer.check(totals.customer, demand).map_err(|excess| {
            let text = "is over the bank's limit for all of this customer's agents together. \
                        The customer can pay at the bank themselves.";
            Refusal::new(Code::OverLimit, format!("{demand} {text}"))
                .over(format!("our {excess}, for all of your agents together"))
        })
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} a payment, {} in 24 hours and {} in 30 days", self.payment, self.day, self.month)
    }
}

impl Limits {
    /// These limits, each lowered to the matching one in `cap` if that is lower.
    pub(crate) fn within(self, cap: Option<Self>) -> Self {
        let cap = cap.unwrap_or(self);
        let lower = |a: Money, b: Money| std::cmp::min_by_key(a, b, |money| money.minor_units());
        Self {
            payment: lower(self.payment, cap.payment),
            day: lower(self.day, cap.day),
            month: lower(self.month, cap.month),
        }
    }

    /// These limits, each raised to the matching one in `floor` if that is higher.
    pub(crate) fn at_least(self, floor: Option<Self>) -> Self {
        let floor = floor.unwrap_or(self);
        Self {
            payment: higher(self.payment, floor.payment),
            day: higher(self.day, floor.day),
            month: higher(self.month, floor.month),
        }
    }

    /// Reads three limits as a customer has typed them. The error is a sentence for the customer.
    pub(crate) fn typed(payment: &str, day: &str, month: &str, ceiling: Self) -> Result<Self, String> {
        let read = |typed: &str, ceiling: Money, period: &str| match Money::written(typed, ceiling.currency())
        {
            Ok(limit) if limit.minor_units() <= ceiling.minor_units() => Ok(limit),
            Ok(_) => Err(format!("The limit for {period} can be {ceiling} at most.")),
            Err(error) => Err(format!("The limit for {period} {error}.")),
        };
        Ok(Self {
            payment: read(payment, ceiling.payment, "one payment")?,
            day: read(day, ceiling.day, "24 hours")?,
            month: read(month, ceiling.month, "30 days")?,
        })
    }

    /// These limits, with none above that of a longer period. They allow just the same payments.
    pub(crate) fn in_order(self) -> Self {
        self.left_after(Spent::default())
    }

    /// Refuses a limit that could never be reached, since the customer would believe that the agent can pay that much.
    /// The error is a sentence for them.
    pub(crate) fn check_order(self) -> Result<Self, String> {
        let pairs = [
            (self.payment, "one payment", self.day, "24 hours"),
            (self.day, "24 hours", self.month, "30 days"),
        ];
        match pairs.into_iter().find(|(shorter, _, longer, _)| shorter.minor_units() > longer.minor_units()) {
            Some((_, shorter, limit, longer)) => {
                Err(format!("The limit for {shorter} cannot be above that for {longer}, which is {limit}."))
            }
            None => Ok(self),
        }
    }

    /// `spent`, and all that these limits allowed in `periods`.
    pub(crate) fn assumed_spent(self, periods: &[ForgottenPeriod], spent: Spent, now: Timestamp) -> Spent {
        periods.iter().fold(spent, |spent, period| period.added_to(spent, self.day, now))
    }

    /// What is left of each limit after `spent`. A shorter period has no more left than a longer one.
    pub(crate) fn left_after(self, spent: Spent) -> Self {
        let month = self.month.minor_units().saturating_sub(spent.month).max(0);
        let day = self.day.minor_units().saturating_sub(spent.day).clamp(0, month);
        let [payment, day, month] = [self.payment.minor_units().min(day), day, month]
            .map(|left| Money::new(left, self.day.currency()));
        Self { payment, day, month }
    }

    /// Checks that `demand` fits on top of what is already `spent`. The error names, in words, the limit that
    /// it would exceed.
    pub fn check(&self, spent: Spent, demand: Demand) -> Result<(), String> {
        check_limit(self.payment, 0, demand.at_once, "one payment")?;
        check_limit(self.day, spent.day, demand.at_once, "24 hours")?;
        check_limit(self.month, spent.month, demand.in_a_month, "30 days")
    }
}

/// The higher of two limits in one currency.
pub(crate) fn higher(one: Money, other: Money) -> Money {
    std::cmp::max_by_key(one, other, |money| money.minor_units())
}

/// Checks `debit` against one limit, of which `spent` minor units are already used. `period` names the limit in the
/// error.
fn check_limit(limit: Money, spent: i64, debit: Money, period: &str) -> Result<(), String> {
    let left = Money::new(limit.minor_units().saturating_sub(spent).max(0), limit.currency());
    if debit.currency() != left.currency() || debit.minor_units() > left.minor_units() {
        let rest = if spent > 0 { format!(", of which {left} is left") } else { String::new() };
        return Err(format!("limit of {limit} for {period}{rest}"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::money::Currency;

    #[test]
    fn a_forgotten_period_uses_up_the_limits_of_each_of_its_days() {
        let usd = |units| Money::new(units, Currency::parse("USD").unwrap());
        let limits = Limits { payment: usd(100), day: usd(100), month: usd(250) };
        let policy = LimitsPolicy { suggested: limits, customer: limits, waiting: 5 };
        let hour = |count: i32| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(1) * count;
        for (from, until, now, most) in
            [(0, 1, 2, 0), (0, 1, 24, 0), (0, 1, 26, 100), (0, 30, 60, 50), (0, 50, 80, 0), (0, 50, 771, 100)]
        {
            let period = ForgottenPeriod { from: hour(from), until: hour(until) };
            let fits = |debit| {
                policy
                    .check_despite(&[period], limits, SpendingTotals::default(), usd(debit).into(), hour(now))
                    .is_ok()
            };
            assert!(fits(most) && !fits(most + 1), "{from} {until} {now}");
        }
    }

    #[test]
    fn the_days_between_two_restores_are_not_forgotten() {
        let hour = |count: i32| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(1) * count;
        let period = |from, until| ForgottenPeriod { from: hour(from), until: hour(until) };
        let mut periods = Vec::new();
        for (from, until) in [(0, 1), (168, 169), (170, 172)] {
            period(from, until).add_to(&mut periods);
        }
        assert_eq!(periods, [period(0, 1), period(168, 172)]);
        period(800, 801).add_to(&mut periods);
        assert_eq!(periods, [period(168, 172), period(800, 801)]);
    }

    #[test]
    fn a_payment_may_reach_a_limit_but_not_pass_it() {
        let usd = |units| Money::new(units, Currency::parse("USD").unwrap());
        let granted = Limits { payment: usd(200), day: usd(500), month: usd(900) };
        let customer = Limits { payment: usd(1000), day: usd(1000), month: usd(2000) };
        let policy = LimitsPolicy { suggested: granted, customer, waiting: 5 };
        let spent = |day, month| Spent { day, month };
        for (agent, customer, debit, allowed) in [
            (spent(0, 0), spent(0, 0), 200, true),
            (spent(0, 0), spent(0, 0), 201, false),
            (spent(400, 400), spent(400, 400), 100, true),
            (spent(400, 400), spent(400, 400), 101, false),
            (spent(0, 850), spent(0, 850), 51, false),
            (spent(0, 0), spent(950, 950), 50, true),
            (spent(0, 0), spent(950, 950), 51, false),
            (spent(0, 0), spent(0, 2000), 1, false),
        ] {
            let result =
                policy.check(Some(granted), None, SpendingTotals { agent, customer }, usd(debit).into());
            assert_eq!(result.is_ok(), allowed, "{agent:?} {customer:?} {debit}");
        }
        assert!(policy.check(None, None, SpendingTotals::default(), usd(1).into()).is_err());
        assert!(
            policy.check(Some(customer), Some(granted), SpendingTotals::default(), usd(201).into()).is_err()
        );
        let euros = Money::new(1, Currency::parse("EUR").unwrap());
        assert!(policy.check(Some(granted), None, SpendingTotals::default(), euros.into()).is_err());
    }
}
