//! Spending limits: for one payment, a rolling day and a rolling 30 days, fees included.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::grant::Grant;
use crate::money::Money;
use crate::{Code, Refusal, Rules};

pub const DAY: SignedDuration = SignedDuration::from_hours(24);
pub const MONTH: SignedDuration = SignedDuration::from_hours(24 * 30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub payment: Money,
    pub day: Money,
    pub month: Money,
}

/// The `[limits]` table of the configuration.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// What the consent page opens with.
    pub suggested: Limits,
    /// The bank's cap on one customer, across all their agents.
    pub customer: Limits,
    /// How many operations may wait on one grant, so that an agent cannot pester its customer.
    pub waiting: u32,
}

/// Minor units taken by operations that were, or may have been, performed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spent {
    pub day: i64,
    pub month: i64,
}

/// What a customer has spent: through one agent, under all its grants, and through every agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub agent: Spent,
    pub customer: Spent,
}

impl Rules {
    pub(crate) fn check_limits(
        &self,
        grant: &Grant,
        totals: Totals,
        debit: Money,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let Some(granted) = grant.limits else {
            let text =
                "The customer has set no spending limits for this agent. Ask them to connect it again.";
            return Err(Refusal::new(Code::OverLimit, text));
        };
        granted.check(totals.agent, debit).map_err(|excess| {
            let next = "Do not split the payment. The customer can raise their limits by connecting this agent \
                        again, or pay at the bank themselves.";
            Refusal::new(Code::OverLimit, format!("{debit}, with fees, is over the customer's {excess}. {next}"))
        })?;
        if let Some(Err(excess)) = self.cap(&grant.agent, now).map(|cap| cap.check(totals.agent, debit)) {
            let text = format!(
                "{debit}, with fees, is over the bank's {excess}, for this agent. The customer can pay at the bank themselves."
            );
            return Err(Refusal::new(Code::OverLimit, text));
        }
        // What is left under the bank's cap would tell this agent what the others have spent.
        self.limits.customer.check(totals.customer, debit).map_err(|_| {
            let text = "is over the bank's limit for all of this customer's agents together. \
                        The customer can pay at the bank themselves.";
            Refusal::new(Code::OverLimit, format!("{debit}, with fees, {text}"))
        })
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} a payment, {} in 24 hours and {} in 30 days", self.payment, self.day, self.month)
    }
}

impl Limits {
    /// The lower of each.
    pub(crate) fn within(self, cap: Option<Self>) -> Self {
        let (cap, lower) = (cap.unwrap_or(self), |a: Money, b: Money| {
            std::cmp::min_by_key(a, b, |money| money.minor_units())
        });
        Self {
            payment: lower(self.payment, cap.payment),
            day: lower(self.day, cap.day),
            month: lower(self.month, cap.month),
        }
    }

    /// Fails with the limit that `debit` would pass, in words.
    pub fn check(&self, spent: Spent, debit: Money) -> Result<(), String> {
        for (limit, spent, period) in [
            (self.payment, 0, "one payment"),
            (self.day, spent.day, "24 hours"),
            (self.month, spent.month, "30 days"),
        ] {
            let left = Money::new(limit.minor_units().saturating_sub(spent).max(0), limit.currency());
            if debit.currency() != left.currency() || debit.minor_units() > left.minor_units() {
                let rest = if spent > 0 { format!(", of which {left} is left") } else { String::new() };
                return Err(format!("limit of {limit} for {period}{rest}"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::money::Currency;

    #[test]
    fn each_limit_admits_its_last_cent_and_no_more() {
        let usd = |cents| Money::new(cents, Currency::parse("USD").unwrap());
        let limits = Limits { payment: usd(100), day: usd(300), month: usd(1000) };
        for (day, month, most, period) in
            [(0, 0, 100, "one payment"), (250, 250, 50, "24 hours"), (0, 990, 10, "30 days")]
        {
            assert_eq!(limits.check(Spent { day, month }, usd(most)), Ok(()));
            assert!(limits.check(Spent { day, month }, usd(most + 1)).unwrap_err().contains(period));
        }
        assert!(limits.check(Spent::default(), Money::new(1, Currency::parse("EUR").unwrap())).is_err());
    }
}
