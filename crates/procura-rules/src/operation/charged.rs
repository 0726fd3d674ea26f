//! Telling that the bank took more than the customer signed for.

use super::Operation;
use crate::money::Money;
use crate::outcome::OperationState;

/// A payment of which the bank reports more than the customer signed for, or a figure that may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overcharge {
    /// The total that the customer signed for.
    pub signed: Money,
    /// The total that the bank reports, in the signed currency. It leaves out whatever was reported in another.
    pub taken: Money,
    /// Whether all that is amiss is a figure that cannot be read.
    pub is_unreadable: bool,
}

impl Operation {
    /// The overcharge, if this is a performed payment and the bank reported more than was signed. Receipts of stored
    /// format 1 never have one, since their totals were counted as signed.
    pub fn overcharge(&self) -> Option<Overcharge> {
        let (OperationState::Performed(receipt), Some(payment)) = (&self.state, &self.revision.terms.payment)
        else {
            return None;
        };
        let charged = receipt.charged.filter(|charged| payment.may_be_exceeded_by(*charged))?;
        let is_unreadable = !payment.is_exceeded_by(charged);
        Some(Overcharge { signed: payment.debit, taken: payment.taken(charged), is_unreadable })
    }
}
