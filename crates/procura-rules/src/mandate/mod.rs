//! Standing mandates. One is an operation whose terms are its limits, and it stands once it is signed.

mod proposal;
mod transfer;

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use procura_formats::Digest;
use procura_formats::jose::PublicKey;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::proposal::Proposal;
pub use self::transfer::{MandateMove, SignedMove};
use crate::bank::Subject;
use crate::money::Money;
use crate::operation::{Operation, Payment};
use crate::{AccountId, Name, text};

pub const WEEK: SignedDuration = SignedDuration::from_hours(24 * 7);
/// For one grant.
pub(crate) const MAX_STANDING: usize = 20;

/// What the customer signs. Fees count against every amount.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MandateTerms {
    /// The one sign-in that it serves, by the version of the grant that began it.
    pub sign_in: u32,
    pub action: Name,
    pub account: AccountId,
    pub payees: Vec<Payee>,
    pub per_payment: Money,
    pub per_week: Option<Money>,
    pub per_month: Option<Money>,
    pub budget: Money,
    pub uses: Option<u32>,
    pub first_day: Date,
    pub until: Timestamp,
    /// With one, the agent signs each payment.
    pub agent_key: Option<PublicKey>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payee {
    pub id: String,
    pub name: String,
    /// Covers what the bank's quote said of them, so that another account behind the same id is not paid.
    details: Digest,
}

/// Minor units taken by the payments under a mandate that are approved, performed or unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub week: i64,
    pub month: i64,
    pub total: i64,
    pub uses: u32,
}

impl MandateTerms {
    fn left_now(&self, usage: Usage) -> Money {
        let caps = [(self.per_week, usage.week), (self.per_month, usage.month)].into_iter();
        let left = caps.filter_map(|(cap, spent)| Some(cap?.minor_units().saturating_sub(spent)));
        Money::new(left.fold(self.left_in_all(usage).minor_units(), i64::min).max(0), self.budget.currency())
    }

    fn left_in_all(&self, usage: Usage) -> Money {
        let left = self.budget.minor_units().saturating_sub(usage.total).max(0);
        Money::new(if self.uses_left(usage) == Some(0) { 0 } else { left }, self.budget.currency())
    }

    fn uses_left(&self, usage: Usage) -> Option<u32> {
        self.uses.map(|uses| uses.saturating_sub(usage.uses))
    }

    /// Fails with the way in which a payment is outside it.
    pub fn check(
        &self,
        action: &Name,
        payment: &Payment,
        usage: Usage,
        now: Timestamp,
    ) -> Result<(), &'static str> {
        let fits = |cap: Money| {
            cap.currency() == payment.debit.currency() && payment.debit.minor_units() <= cap.minor_units()
        };
        let terms = [
            (self.action == *action, "The mandate is for another kind of payment."),
            (self.account == payment.account, "The mandate is for another account."),
            (
                self.payees.iter().any(|payee| payee.id == payment.payee),
                "The mandate does not name this payee.",
            ),
            (self.first_day <= text::day_of(now) && now < self.until, "It was outside the mandate's dates."),
            (fits(self.per_payment), "It was more than the mandate allows for one payment."),
            (fits(self.left_now(usage)), "It was more than was left of the mandate."),
        ];
        terms.into_iter().try_for_each(|(holds, otherwise)| holds.then_some(()).ok_or(otherwise))
    }
}

/// A mandate that stands, with its usage as read at one moment.
#[derive(Clone, Debug)]
pub struct Mandate {
    operation: Operation,
    terms: MandateTerms,
    usage: Usage,
}

impl Mandate {
    pub fn new(operation: Operation, usage: Usage) -> Option<Self> {
        operation.stands_until()?;
        Some(Self { terms: operation.revision().terms.mandate.as_deref()?.clone(), operation, usage })
    }

    pub fn operation(&self) -> &Operation {
        &self.operation
    }

    pub fn terms(&self) -> &MandateTerms {
        &self.terms
    }

    pub(crate) fn usage(&self) -> Usage {
        self.usage
    }

    /// The most that it would pay today, in one payment or several.
    pub fn left_now(&self) -> Money {
        self.terms.left_now(self.usage)
    }

    pub fn left_in_all(&self) -> Money {
        self.terms.left_in_all(self.usage)
    }

    pub fn uses_left(&self) -> Option<u32> {
        self.terms.uses_left(self.usage)
    }

    /// Another sign-in may be somebody else's, so the customer must sign again for that one.
    fn serves(&self, sign_in: u32) -> bool {
        sign_in == self.terms.sign_in
    }

    /// Fails with why it does not cover the payment. `details` are today's, of the payee.
    pub(crate) fn check(
        &self,
        (subject, sign_in): (&Subject<'_>, u32),
        (payment, details): (&Payment, Digest),
        now: Timestamp,
    ) -> Result<(), &'static str> {
        self.terms.check(subject.name, payment, self.usage, now)?;
        if *self.operation.grant() != subject.grant.id || !self.serves(sign_in) {
            return Err("The mandate was signed for an earlier sign-in.");
        }
        let is_same =
            self.terms.payees.iter().any(|payee| payee.id == payment.payee && payee.details == details);
        is_same.then_some(()).ok_or("The payee's details have changed since the mandate was signed.")
    }

    /// Its row in `list_mandates`.
    pub(crate) fn report(&self, sign_in: u32) -> Value {
        let terms = &self.operation.revision().terms;
        json!({
            "mandate_id": self.operation.id(),
            "summary": terms.summary,
            "terms": terms.values,
            "left_now": self.left_now().decimal(),
            "left_in_all": self.left_in_all().decimal(),
            "uses_left": self.uses_left(),
            "serves_this_sign_in": self.serves(sign_in),
        })
    }
}
