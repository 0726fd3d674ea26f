//! The eight constraint types (Constraints, section 4).

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::{
    AllowedLineItem, Amount, MatchMode, Party, PurchasedItem, Usage, Violation, line_items, require,
};
use crate::Digest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Constraint {
    #[serde(rename = "mandate.checkout.allowed_merchants")]
    AllowedMerchants { allowed: Vec<AllowlistEntry<Party>> },
    #[serde(rename = "mandate.checkout.line_items")]
    LineItems {
        items: Vec<AllowlistEntry<AllowedLineItem>>,
        #[serde(default)]
        match_mode: MatchMode,
    },
    #[serde(rename = "mandate.payment.allowed_payees")]
    AllowedPayees { allowed: Vec<AllowlistEntry<Party>> },
    #[serde(rename = "mandate.payment.amount_range")]
    AmountRange {
        currency: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        min: Option<i64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        max: Option<i64>,
    },
    /// `min` is for each payment, and `max` for all of them together.
    #[serde(rename = "mandate.payment.budget")]
    Budget {
        currency: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        min: Option<i64>,
        max: i64,
    },
    #[serde(rename = "mandate.payment.recurrence")]
    Recurrence(Schedule),
    #[serde(rename = "mandate.payment.agent_recurrence")]
    AgentRecurrence {
        frequency: RecurrenceFrequency,
        start_date: Date,
        end_date: Date,
        #[serde(skip_serializing_if = "Option::is_none")]
        max_occurrences: Option<u32>,
    },
    #[serde(rename = "mandate.payment.reference")]
    Reference { conditional_transaction_id: String },
    /// Never satisfied, and never issued.
    #[serde(other, skip_serializing)]
    Unknown,
}

/// An element of an allowlist, or the digest that stands for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum AllowlistEntry<T> {
    Withheld {
        #[serde(rename = "...")]
        digest: Digest,
    },
    Shown(T),
}

/// A subscription's terms.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    pub frequency: RecurrenceFrequency,
    pub start_date: Date,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_date: Option<Date>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<u32>,
}

/// ISO 20022's codes, and `ON_DEMAND`, which is for an agent only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum RecurrenceFrequency {
    OnDemand,
    Inda,
    Dail,
    Week,
    Towk,
    Twmn,
    Mnth,
    Tomn,
    Qutr,
    Fomn,
    Semi,
    Year,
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
