//! Asking the bank's API about a customer, outside any agent's call.

use std::collections::BTreeMap;
use std::sync::Arc;

use procura_rules::bank::{CustomerLookup, CustomerProfile, PayeeLookup};
use procura_rules::{AccountId, CustomerId, Refusal};
use procura_store::Store;

use crate::agents::RegistryCache;
use crate::bank::BankClient;
use crate::clock::Clock;
use crate::error::ServiceError;

/// Looks customers up at the bank. Each look-up is recorded first, as an agent's call is.
pub struct Customers {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) registry: Arc<RegistryCache>,
    pub(crate) bank: Arc<BankClient>,
}

impl Customers {
    /// The customer's profile and accounts. The refusal says that they are not active, or that the bank is down.
    pub async fn look_up(
        &self,
        customer: &CustomerId,
    ) -> Result<Result<CustomerProfile, Refusal>, ServiceError> {
        let rules = self.registry.rules();
        let permit = self.store.admit(CustomerLookup::clear(&rules, customer, self.clock.now())).await?;
        Ok(self.bank.run(permit).await)
    }

    /// The names of the customer's payees, by their ids.
    pub async fn payees(
        &self,
        customer: &CustomerId,
    ) -> Result<Result<BTreeMap<AccountId, String>, Refusal>, ServiceError> {
        let rules = self.registry.rules();
        let permit = self.store.admit(PayeeLookup::clear(&rules, customer, self.clock.now())).await?;
        Ok(self.bank.run(permit).await)
    }
}
