//! Standing mandates. One is an operation whose terms are its limits, and it stands once it is signed.

mod proposal;
mod state;
mod survey;
mod transfer;

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use procura_formats::Digest;
use procura_formats::jose::PublicKey;
use serde::{Deserialize, Serialize};

pub(crate) use self::proposal::Proposal;
pub use self::state::{MandateContext, MandateState, MandateStatus};
pub use self::survey::{MandateFindings, MandateLookups};
pub use self::transfer::{MandateMove, MoveError, SignedMove, VerifiedMove};
use crate::bank::Subject;
use crate::catalog::{Action, Values};
use crate::money::Money;
use crate::operation::{Operation, Payment, Repeat};
use crate::{AccountId, Name, text};

pub const WEEK: SignedDuration = SignedDuration::from_hours(24 * 7);
/// For one grant.
pub(crate) const MAX_STANDING: usize = 20;

/// What the customer signs. Fees count against every amount.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MandateTerms {
    /// The sign-in that it was signed for, by the number of its consent. The customer may move it to a later one.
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
    /// Whether it pays the same amount to the same payee again within 24 hours, once the first has been performed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_repeats: bool,
    /// The [`request_form`] of its action when it was signed. Format 1 did not keep this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    request_form: Option<Digest>,
}

/// Covers how the catalog has the bank make a payment, whatever its values. So a mandate that was signed for ACH pays
/// no wire after the catalog's rail is changed.
fn request_form(action: &Action) -> Option<Digest> {
    let money = action.money.as_ref()?;
    let arguments = action.input.keys().map(|name| name.as_str()).chain(["amount", "currency"]);
    let terms = action.quote.iter().flat_map(|quote| quote.terms.keys()).map(|term| format!("quote.{term}"));
    let others = ["customer.id", "agent.id", "grant.id", "operation.id", "operation.key"].map(str::to_owned);
    let slots = arguments.map(|name| format!("args.{name}")).chain(terms).chain(others);
    let request = action
        .request
        .fill(&slots.fold(Values::default(), |values, slot| values.with(slot.clone(), slot)))?;
    Some(Digest::of_parts(&[request.full_hash().as_bytes(), &[money.wire.into()]]))
}

/// A payment that an agent asks for, as a mandate weighs it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Asked<'a> {
    /// The number of the consent that the caller's sign-in came from.
    pub(crate) sign_in: u32,
    pub(crate) payment: &'a Payment,
    /// What the bank's quote says of the payee today.
    pub(crate) payee_details: Digest,
    /// Every other payment like it. The warning names only one, and another may be what stops a mandate.
    pub(crate) repeats: &'a [Repeat],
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
pub struct MandateUsage {
    pub week: i64,
    pub month: i64,
    pub total: i64,
    pub uses: u32,
}

impl MandateTerms {
    fn left_now(&self, usage: MandateUsage) -> Money {
        let caps = [(self.per_week, usage.week), (self.per_month, usage.month)].into_iter();
        let left = caps.filter_map(|(cap, spent)| Some(cap?.minor_units().saturating_sub(spent)));
        Money::new(left.fold(self.left_in_all(usage).minor_units(), i64::min).max(0), self.budget.currency())
    }

    fn left_in_all(&self, usage: MandateUsage) -> Money {
        let left = self.budget.minor_units().saturating_sub(usage.total).max(0);
        Money::new(if self.uses_left(usage) == Some(0) { 0 } else { left }, self.budget.currency())
    }

    fn uses_left(&self, usage: MandateUsage) -> Option<u32> {
        self.uses.map(|uses| uses.saturating_sub(usage.uses))
    }

    /// Fails with the way in which a payment is outside it.
    pub fn check(
        &self,
        action: &Name,
        payment: &Payment,
        usage: MandateUsage,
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
    usage: MandateUsage,
}

impl Mandate {
    pub fn new(operation: Operation, usage: MandateUsage) -> Option<Self> {
        operation.stands_until()?;
        Some(Self { terms: operation.revision().terms.mandate.as_deref()?.clone(), operation, usage })
    }

    pub fn operation(&self) -> &Operation {
        &self.operation
    }

    pub fn terms(&self) -> &MandateTerms {
        &self.terms
    }

    pub(crate) fn usage(&self) -> MandateUsage {
        self.usage
    }

    /// What its own limits leave for today, in one payment or several. [`Self::outlook`] says whether it can pay at all.
    pub fn left_now(&self) -> Money {
        self.terms.left_now(self.usage)
    }

    /// The number of the consent whose sign-in it serves. Another sign-in may be somebody else's.
    pub fn serves(&self) -> u32 {
        self.operation.moved_to().unwrap_or(self.terms.sign_in)
    }

    /// Whether the catalog still has the bank pay as it did when the customer signed.
    fn is_for(&self, action: &Action) -> bool {
        action.takes_mandates()
            && self.terms.request_form.is_none_or(|signed| Some(signed) == request_form(action))
    }

    /// Fails with why it does not cover the payment.
    pub(crate) fn check(
        &self,
        subject: &Subject<'_>,
        asked: Asked<'_>,
        now: Timestamp,
    ) -> Result<(), &'static str> {
        self.terms.check(subject.name, asked.payment, self.usage, now)?;
        let is_same_payee =
            |payee: &Payee| payee.id == asked.payment.payee && payee.details == asked.payee_details;
        let conditions = [
            (
                *self.operation.grant() == subject.grant.id && self.serves() == asked.sign_in,
                "The mandate was signed for another sign-in.",
            ),
            (
                self.is_for(subject.action),
                "The bank has changed how it makes this payment since the mandate was signed.",
            ),
            (
                self.terms.payees.iter().any(is_same_payee),
                "The payee's details have changed since the mandate was signed.",
            ),
            (
                !asked.repeats.iter().any(|repeat| repeat.stops_mandate(self.terms.allow_repeats)),
                "Only the customer can say that they want it again.",
            ),
        ];
        conditions.into_iter().try_for_each(|(holds, otherwise)| holds.then_some(()).ok_or(otherwise))
    }
}
