//! Standing mandates. One is an operation whose terms are its limits, and it stands once it is signed.

mod proposal;

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use procura_formats::Digest;
use procura_formats::jose::PublicKey;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::proposal::Proposal;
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
        let (terms, usage) = (&self.terms, self.usage);
        let caps = [(terms.per_week, usage.week), (terms.per_month, usage.month)].into_iter();
        let left = caps.filter_map(|(cap, spent)| Some(cap?.minor_units().saturating_sub(spent)));
        Money::new(left.fold(self.left_in_all().minor_units(), i64::min).max(0), terms.budget.currency())
    }

    pub fn left_in_all(&self) -> Money {
        let left = self.terms.budget.minor_units().saturating_sub(self.usage.total).max(0);
        Money::new(if self.uses_left() == Some(0) { 0 } else { left }, self.terms.budget.currency())
    }

    pub fn uses_left(&self) -> Option<u32> {
        self.terms.uses.map(|uses| uses.saturating_sub(self.usage.uses))
    }

    /// Another sign-in may be somebody else's, so the customer must sign again for that one.
    pub(crate) fn serves(&self, sign_in: u32) -> bool {
        sign_in == self.terms.sign_in
    }

    pub(crate) fn covers(
        &self,
        subject: &Subject<'_>,
        payment: &Payment,
        details: Digest,
        now: Timestamp,
    ) -> bool {
        let terms = &self.terms;
        let fits = |cap: Money| {
            cap.currency() == payment.debit.currency() && payment.debit.minor_units() <= cap.minor_units()
        };
        *self.operation.grant() == subject.grant.id
            && terms.action == *subject.name
            && subject.action.takes_mandates()
            && terms.account == payment.account
            && terms.payees.iter().any(|payee| payee.id == payment.payee && payee.details == details)
            && terms.first_day <= text::day_of(now)
            && now < terms.until
            && fits(terms.per_payment)
            && fits(self.left_now())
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
