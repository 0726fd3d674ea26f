//! Telling the bank of something that concerns a customer's security.

use jiff::Timestamp;

use super::{Bank, BankReply, Work};
use crate::catalog::Values;
use crate::record::{Actors, Entry, Event};
use crate::{Cleared, CustomerId, Refusal, Rules};

/// Tells the bank of a change to a customer's passkeys.
#[derive(Debug)]
pub struct Notice<'r> {
    rules: &'r Rules,
    customer: CustomerId,
    event: &'static str,
}

impl<'r> Notice<'r> {
    pub const PASSKEY_ADDED: &'static str = "passkey_added";
    pub const PHONE_LOST: &'static str = "phone_lost";

    pub fn clear(
        rules: &'r Rules,
        customer: &CustomerId,
        event: &'static str,
        now: Timestamp,
    ) -> Cleared<Self> {
        let entry =
            Entry::new(Actors::Customer(customer.clone()), Event::Alert { event: event.to_owned() }, now);
        Cleared::new(entry, Self { rules, customer: customer.clone(), event })
    }
}

impl Work for Notice<'_> {
    type Output = Result<(), Refusal>;

    async fn run(self, bank: &impl Bank) -> Self::Output {
        let values = Values::default().with("customer.id", self.customer.as_str()).with("event", self.event);
        let request =
            self.rules.catalog.customer().notice.as_ref().and_then(|notice| notice.request.fill(&values));
        match bank.send(&request.ok_or_else(Refusal::bank_unavailable)?).await {
            BankReply::Answered { status: 200..=299, .. } => Ok(()),
            _ => Err(Refusal::bank_unavailable()),
        }
    }
}
