//! A payment, as Regulation E counts it.

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::Transfer;
use crate::money::Money;
use crate::operation::{Payment, amount_in};

impl Payment {
    /// What Regulation E counts of it. The fee is part of what the customer lost, and of a plan the gateway
    /// knows only of the first instalment.
    pub fn transfer(&self, at: Timestamp) -> Transfer {
        let later = self.amount.minor_units().saturating_mul(i64::from(self.times) - 1);
        Transfer {
            at,
            amount: Money::new(self.debit.minor_units().saturating_sub(later), self.debit.currency()),
            wire: self.wire,
        }
    }

    /// Whether the bank's result states an amount that is none of this one's: an instalment, the whole, or the debit.
    pub fn differs_from(&self, result: &Map<String, Value>) -> bool {
        amount_in(result).is_some_and(|stated| {
            ![Some(self.amount), self.amount.times(self.times), Some(self.debit)].contains(&Some(stated))
        })
    }
}
