//! The bank's own view of a customer. [`crate::bank`] reads it from the bank's API.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::catalog::{IdNames, Ownership};
use crate::person::PersonDetails;
use crate::{AccountId, CustomerId};

/// An active customer, as the bank described them at `read_at`.
#[derive(Clone, Debug)]
pub struct CustomerProfile {
    pub(crate) id: CustomerId,
    pub(crate) name: String,
    pub(crate) person: Option<PersonDetails>,
    pub(crate) owners: Vec<String>,
    pub(crate) accounts: AccountRows,
    pub(crate) read_at: Timestamp,
}

/// The rows of `customer.accounts` or `customer.payees` that are the customer's.
#[derive(Clone, Debug, Default)]
pub(crate) struct AccountRows {
    /// Each with its name.
    pub(crate) active: BTreeMap<AccountId, String>,
    pub(crate) inactive: BTreeSet<AccountId>,
}

impl CustomerProfile {
    /// How long a read may rely on this, and so how long a frozen customer's agent can read on. A write never does.
    pub const FRESH_FOR: SignedDuration = SignedDuration::from_secs(10);

    pub fn id(&self) -> &CustomerId {
        &self.id
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn person(&self) -> Option<&PersonDetails> {
        self.person.as_ref()
    }

    /// Each open account, with its name.
    pub fn accounts(&self) -> &BTreeMap<AccountId, String> {
        &self.accounts.active
    }

    /// Closed ones too, where the bank lists them.
    pub(crate) fn every_account(&self) -> impl Iterator<Item = &str> {
        self.accounts.active.keys().chain(&self.accounts.inactive).map(AccountId::as_str)
    }

    pub(crate) fn owners(&self) -> &[String] {
        &self.owners
    }

    /// Whether `id`, found in the field of `ownership`, is this customer.
    pub(crate) fn is_owner(&self, id_names: &IdNames, ownership: &Ownership, id: &str) -> bool {
        if id_names.means_customer_id(ownership) {
            return self.id.as_str() == id;
        }
        self.owners.iter().any(|owner| owner == id)
    }

    pub(crate) fn read_at(&self) -> Timestamp {
        self.read_at
    }

    pub(crate) fn is_fresh(&self, now: Timestamp) -> bool {
        now.duration_since(self.read_at) < Self::FRESH_FOR
    }
}
