//! What the bank says that a payment took.

use serde::{Deserialize, Serialize};

use crate::money::Money;

/// The amounts in the bank's reply. Each is `None` where the bank did not state it, or it cannot be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChargedAmounts {
    /// The amount that the bank says it paid.
    pub amount: Option<Money>,
    /// The fee that the bank says it took.
    pub fee: Option<Money>,
    /// Whether the bank stated an amount that is no exact sum in a known currency.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_amount_unreadable: bool,
    /// Whether the bank stated a fee that is no exact sum in a known currency.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_fee_unreadable: bool,
}

impl ChargedAmounts {
    /// These figures, and those of `earlier` where the bank has not stated them again.
    pub(crate) fn or(self, earlier: Self) -> Self {
        Self {
            amount: self.amount.or(earlier.amount),
            fee: self.fee.or(earlier.fee),
            is_amount_unreadable: self.amount.is_none()
                && (self.is_amount_unreadable || earlier.is_amount_unreadable),
            is_fee_unreadable: self.fee.is_none() && (self.is_fee_unreadable || earlier.is_fee_unreadable),
        }
    }

    /// Whether the bank stated either figure in a form that cannot be read.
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
