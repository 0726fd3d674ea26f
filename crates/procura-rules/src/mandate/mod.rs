//! Standing mandates. One is an operation whose terms are its limits, and it stands once it is signed.

mod agent_signature;
mod proposal;
mod state;
mod survey;
mod transfer;

use jiff::{SignedDuration, Timestamp};
use procura_formats::Digest;

pub(crate) use self::proposal::Proposal;
pub use self::state::{MandateContext, MandateState, MandateStatus};
pub use self::survey::{MandateFindings, MandateLookups};
pub use self::transfer::{MoveError, VerifiedMove};
use crate::bank::Subject;
use crate::catalog::Action;
use crate::money::Money;
use crate::operation::{MandateUse, Operation};
pub use crate::terms::{MandateMove, MandateTerms, MandateUsage, Payee, SignedMove};
use crate::terms::{Payment, Repeat, request_form};

pub const WEEK: SignedDuration = SignedDuration::from_hours(24 * 7);
/// For one grant.
pub(crate) const MAX_STANDING: usize = 20;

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

    /// What a payment keeps of this mandate, once it has approved that payment at `at`.
    pub(crate) fn use_at(&self, at: Timestamp) -> MandateUse {
        MandateUse { mandate: self.operation.id().clone(), at, until: self.terms.until }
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
