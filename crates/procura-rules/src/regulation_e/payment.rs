//! A payment, as Regulation E counts it.

use jiff::Timestamp;

use super::RecordedTransfer;
use crate::money::Money;
use crate::outcome::{BankReceipt, ChargedAmounts};
use crate::terms::Payment;

impl Payment {
    /// What the customer lost by this payment, which was sent at the time `at`, or `None` if they lost
    /// nothing. `receipt` is `None` while the outcome is unknown.
    ///
    /// The fee is part of the loss. For a plan only the first instalment counts, because the gateway knows of
    /// no others.
    pub fn transfer(&self, receipt: Option<&BankReceipt>, at: Timestamp) -> Option<RecordedTransfer> {
        if receipt.is_some_and(BankReceipt::is_returned) {
            return None;
        }
        let charged = receipt.map(|receipt| self.reported(receipt)).unwrap_or_default();
        let no_fee = Some(Money::new(0, self.debit.currency()));
        let principal = self.taken(ChargedAmounts { fee: no_fee, ..charged }).minor_units();
        let later_instalments = principal.saturating_sub(principal / i64::from(self.times.max(1)));
        let lost = self.taken(charged).minor_units().saturating_sub(later_instalments);
        (lost > 0).then(|| RecordedTransfer {
            at,
            amount: Money::new(lost, self.debit.currency()),
            wire: self.wire,
        })
    }
}
