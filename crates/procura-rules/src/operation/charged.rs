//! What the bank says that a payment took, held against what the customer signed.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BankReceipt, Operation, OperationState, Payment};
use crate::catalog::{AMOUNT, CURRENCY, FEE};
use crate::money::{Currency, Money};

/// The amounts in the bank's reply. Each is `None` where the bank did not state it, or it cannot be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChargedAmounts {
    pub amount: Option<Money>,
    pub fee: Option<Money>,
    /// Whether the bank stated one that is no exact amount in a known currency.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_amount_unreadable: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_fee_unreadable: bool,
}

/// A payment of which the bank reports more than the customer signed for, or a figure that may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overcharge {
    pub signed: Money,
    /// In the signed currency, so it leaves out whatever the bank reported in another.
    pub taken: Money,
    /// Whether all that is amiss is a figure that cannot be read.
    pub is_unreadable: bool,
}

impl Operation {
    /// Format 1 counted every payment as it was signed, and the totals that it stored stay as they were.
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

impl ChargedAmounts {
    /// These figures, and those of `earlier` where the bank has not stated them again.
    pub(super) fn or(self, earlier: Self) -> Self {
        Self {
            amount: self.amount.or(earlier.amount),
            fee: self.fee.or(earlier.fee),
            is_amount_unreadable: self.amount.is_none()
                && (self.is_amount_unreadable || earlier.is_amount_unreadable),
            is_fee_unreadable: self.fee.is_none() && (self.is_fee_unreadable || earlier.is_fee_unreadable),
        }
    }

    pub fn has_unreadable(self) -> bool {
        self.is_amount_unreadable || self.is_fee_unreadable
    }

    /// What the bank reported, in words: "8,000.00 USD and a fee of 35.00 USD".
    pub fn in_words(self) -> Option<String> {
        let parts = [
            self.amount.map(|amount| amount.to_string()),
            self.is_amount_unreadable.then(|| "an amount that cannot be read".to_owned()),
            self.fee.filter(|fee| fee.minor_units() != 0).map(|fee| format!("a fee of {fee}")),
            self.is_fee_unreadable.then(|| "a fee that cannot be read".to_owned()),
        ];
        parts.into_iter().flatten().reduce(|words, part| format!("{words} and {part}"))
    }
}

impl Payment {
    /// The fee that the customer signed for, which may be zero.
    pub fn fee(&self) -> Money {
        Money::new(self.debit.minor_units().saturating_sub(self.whole().minor_units()), self.debit.currency())
    }

    /// Every instalment, without the fee.
    fn whole(&self) -> Money {
        self.amount.times(self.times).unwrap_or(self.amount)
    }

    /// What the bank reported of this payment. Format 1 kept that only in the result that the agent saw.
    pub fn reported(&self, receipt: &BankReceipt) -> ChargedAmounts {
        receipt.charged.unwrap_or_else(|| {
            let member = |name: &str| receipt.result.get(name).and_then(Value::as_str);
            let currency = member(CURRENCY).and_then(Currency::parse).unwrap_or(self.amount.currency());
            let amount = |name: &str| Money::positive(member(name)?, currency).ok();
            ChargedAmounts { amount: amount(AMOUNT), fee: amount(FEE), ..ChargedAmounts::default() }
        })
    }

    /// All that left the account, in the signed currency: the bank's figures, and the signed ones where it gave none.
    pub fn taken(&self, charged: ChargedAmounts) -> Money {
        let comparable =
            |money: Option<Money>| money.filter(|money| money.currency() == self.debit.currency());
        let fee = comparable(charged.fee).unwrap_or(self.fee()).minor_units();
        let principal = match comparable(charged.amount) {
            // APIs differ in whether `amount` is one instalment, all of them, or the total with the signed fee.
            Some(amount) if !self.is_signed_figure(amount) => {
                amount.minor_units().saturating_mul(self.times.into())
            }
            _ => self.whole().minor_units(),
        };
        Money::new(principal.saturating_add(fee), self.debit.currency())
    }

    /// Whether the bank reports more than was signed: a larger amount or fee, or money in another currency.
    pub fn is_exceeded_by(&self, charged: ChargedAmounts) -> bool {
        let is_foreign = [charged.amount, charged.fee]
            .into_iter()
            .flatten()
            .any(|money| money.currency() != self.debit.currency() && money.minor_units() != 0);
        let is_larger = |part: ChargedAmounts| self.taken(part).minor_units() > self.debit.minor_units();
        is_foreign
            || is_larger(ChargedAmounts { fee: None, ..charged })
            || is_larger(ChargedAmounts { amount: None, ..charged })
    }

    /// Whether staff must look into it: a figure that cannot be read may be any amount.
    pub fn may_be_exceeded_by(&self, charged: ChargedAmounts) -> bool {
        charged.has_unreadable() || self.is_exceeded_by(charged)
    }

    /// Whether `amount` is one that the customer signed: an instalment, the whole, or the whole with the fee.
    pub fn is_signed_figure(&self, amount: Money) -> bool {
        [self.amount, self.whole(), self.debit].contains(&amount)
    }
}
