//! The eight constraint types (Constraints, section 4).

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::{
    AllowedLineItem, Amount, MatchMode, Party, PurchasedItem, Usage, Violation, line_items, require,
};
use crate::Digest;

/// A limit that an open mandate sets on what the agent may do. Amounts are in minor units.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Constraint {
    /// The checkout must be with one of these merchants.
    #[serde(rename = "mandate.checkout.allowed_merchants")]
    AllowedMerchants {
        /// The merchants.
        allowed: Vec<AllowlistEntry<Party>>,
    },
    /// The checkout may hold only these items.
    #[serde(rename = "mandate.checkout.line_items")]
    LineItems {
        /// The allowed items, with their quantities.
        items: Vec<AllowlistEntry<AllowedLineItem>>,
        /// Whether every line must be bought.
        #[serde(default)]
        match_mode: MatchMode,
    },
    /// The payment must go to one of these payees.
    #[serde(rename = "mandate.payment.allowed_payees")]
    AllowedPayees {
        /// The payees.
        allowed: Vec<AllowlistEntry<Party>>,
    },
    /// Each payment must be within this range.
    #[serde(rename = "mandate.payment.amount_range")]
    AmountRange {
        /// The ISO 4217 code that the payment must be in.
        currency: String,
        /// The least that one payment may be.
        #[serde(skip_serializing_if = "Option::is_none")]
        min: Option<i64>,
        /// The most that one payment may be.
        #[serde(skip_serializing_if = "Option::is_none")]
        max: Option<i64>,
    },
    /// All the payments together must stay within a budget.
    #[serde(rename = "mandate.payment.budget")]
    Budget {
        /// The ISO 4217 code that the payments must be in.
        currency: String,
        /// The least that one payment may be.
        #[serde(skip_serializing_if = "Option::is_none")]
        min: Option<i64>,
        /// The most that all the payments may come to.
        max: i64,
    },
    /// The checkout may set up a subscription, within these terms.
    #[serde(rename = "mandate.payment.recurrence")]
    Recurrence(Schedule),
    /// The agent may use the mandate more than once.
    #[serde(rename = "mandate.payment.agent_recurrence")]
    AgentRecurrence {
        /// How often the agent is expected to pay. This is advice, and is not enforced.
        frequency: RecurrenceFrequency,
        /// The first day on which the agent may pay, in UTC.
        start_date: Date,
        /// The last day on which the agent may pay, in UTC.
        end_date: Date,
        /// The most payments that the agent may make.
        #[serde(skip_serializing_if = "Option::is_none")]
        max_occurrences: Option<u32>,
    },
    /// Ties a payment mandate to its checkout mandate.
    #[serde(rename = "mandate.payment.reference")]
    Reference {
        /// The digest of the checkout mandate's disclosure.
        conditional_transaction_id: String,
    },
    /// A type that this release does not know. It is never satisfied, and never issued.
    #[serde(other, skip_serializing)]
    Unknown,
}

/// An element of an allowlist, or the digest that stands for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum AllowlistEntry<T> {
    /// An element that was not disclosed to this verifier.
    Withheld {
        /// The digest of the element's disclosure.
        #[serde(rename = "...")]
        digest: Digest,
    },
    /// An element that can be read.
    Shown(T),
}

/// A subscription's terms.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    /// How often the subscription is charged.
    pub frequency: RecurrenceFrequency,
    /// The day on which it starts.
    pub start_date: Date,
    /// The day on which it ends, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_date: Option<Date>,
    /// The most charges that it may make.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<u32>,
}

/// How often a payment recurs, by ISO 20022's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum RecurrenceFrequency {
    /// Whenever the agent chooses. This is no ISO code, and a subscription may not use it.
    OnDemand,
    /// Several times a day.
    Inda,
    /// Every day.
    Dail,
    /// Every week.
    Week,
    /// Every two weeks.
    Towk,
    /// Twice a month.
    Twmn,
    /// Every month.
    Mnth,
    /// Every two months.
    Tomn,
    /// Every three months.
    Qutr,
    /// Every four months.
    Fomn,
    /// Every six months.
    Semi,
    /// Every year.
    Year,
    /// Every two years.
    Tyea,
}

/// The final values (Constraints, section 2.4). A constraint on one that is absent is violated.
pub(super) struct FinalValues<'a> {
    pub(super) merchant: Option<Party>,
    pub(super) line_items: &'a [PurchasedItem],
    pub(super) payee: Option<&'a Party>,
    pub(super) amount: Option<&'a Amount>,
    /// The merchant's own terms, which section 4.6 checks only where there are some.
    pub(super) recurrence: Option<serde_json::Value>,
    pub(super) usage: Usage,
    pub(super) today: Date,
}

impl<T> AllowlistEntry<T> {
    /// The element, unless it is withheld.
    pub fn shown(&self) -> Option<&T> {
        match self {
            Self::Shown(value) => Some(value),
            Self::Withheld { .. } => None,
        }
    }
}

impl Constraint {
    pub(super) fn is_for_checkout(&self) -> bool {
        matches!(self, Self::AllowedMerchants { .. } | Self::LineItems { .. })
    }

    pub(super) fn check(&self, facts: &FinalValues<'_>) -> Result<(), Violation> {
        match self {
            Self::AllowedMerchants { allowed } => {
                listed(allowed, facts.merchant.as_ref(), Violation::Merchant)
            }
            Self::AllowedPayees { allowed } => listed(allowed, facts.payee, Violation::Payee),
            Self::LineItems { items, match_mode } => {
                require(line_items::allow(items, *match_mode, facts.line_items), Violation::Items)
            }
            Self::AmountRange { currency, min, max } => within(facts, currency, *min, *max).map(drop),
            Self::Budget { currency, min, max } => {
                let total = within(facts, currency, *min, None)?.checked_add(facts.usage.spent);
                require(total.is_some_and(|total| total <= *max), Violation::Budget)
            }
            Self::Recurrence(allowed) => {
                let covered = |asked| Schedule::deserialize(asked).is_ok_and(|asked| allowed.covers(&asked));
                let holds = allowed.frequency != RecurrenceFrequency::OnDemand
                    && facts.recurrence.as_ref().is_none_or(covered);
                require(holds, Violation::Recurrence)
            }
            // Section 4.7: the frequency is advice.
            Self::AgentRecurrence { start_date, end_date, max_occurrences, frequency: _ } => {
                require((*start_date..=*end_date).contains(&facts.today), Violation::Dates)?;
                require(max_occurrences.is_none_or(|max| facts.usage.uses < max), Violation::Uses)
            }
            // Checked when the mandates are paired.
            Self::Reference { .. } => Ok(()),
            Self::Unknown => Err(Violation::Unknown),
        }
    }
}

impl Schedule {
    /// Terms with no end exceed a limit that has one.
    fn covers(&self, asked: &Self) -> bool {
        (self.frequency, self.start_date) == (asked.frequency, asked.start_date)
            && self.end_date.is_none_or(|last| asked.end_date.is_some_and(|end| end <= last))
            && self.number.is_none_or(|most| asked.number.is_some_and(|number| number <= most))
    }
}

/// The specification skips a list that is wholly withheld, which would let the agent lift it.
fn listed(
    allowed: &[AllowlistEntry<Party>],
    party: Option<&Party>,
    otherwise: Violation,
) -> Result<(), Violation> {
    let mut shown = allowed.iter().filter_map(AllowlistEntry::shown).peekable();
    require(shown.peek().is_some(), Violation::Withheld)?;
    require(party.is_some_and(|party| shown.any(|entry| entry.matches(party))), otherwise)
}

fn within(
    facts: &FinalValues<'_>,
    currency: &str,
    min: Option<i64>,
    max: Option<i64>,
) -> Result<i64, Violation> {
    let paid = facts.amount.ok_or(Violation::Amount)?;
    require(paid.currency == currency, Violation::Currency)?;
    require((min.unwrap_or(0)..=max.unwrap_or(i64::MAX)).contains(&paid.amount), Violation::Amount)?;
    Ok(paid.amount)
}
