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
    /// The name and date of birth that an identity credential must match, if the bank's API gives them.
    pub(crate) person: Option<PersonDetails>,
    /// The ids under which the bank records what the customer owns.
    pub(crate) owners: Vec<String>,
    pub(crate) accounts: AccountRows,
    pub(crate) read_at: Timestamp,
}

/// The rows of `customer.accounts` or `customer.payees` that are the customer's.
#[derive(Clone, Debug, Default)]
pub(crate) struct AccountRows {
    /// The open ones, each with its name.
    pub(crate) active: BTreeMap<AccountId, String>,
    pub(crate) inactive: BTreeSet<AccountId>,
}

impl CustomerProfile {
    /// How long a read may use a cached profile, and so how long an agent can go on reading after its
    /// customer is frozen. A write always fetches the profile again.
    pub const FRESH_FOR: SignedDuration = SignedDuration::from_secs(10);

    /// The customer's id.
    pub fn id(&self) -> &CustomerId {
        &self.id
    }

    /// The customer's name, for display.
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

    /// The id of every account, including the closed ones that the bank lists.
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
