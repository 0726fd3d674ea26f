//! The bank's own view of a customer.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Bank, Fault, Work, fetch, gather, misfit};
use crate::catalog::{CustomerLookups, List, Profile, Values, scalar};
use crate::proof::Person;
use crate::record::{Actors, Entry, Event};
use crate::{AccountId, Cleared, Code, CustomerId, Refusal, Rules, text};

const MAX_OWNERS: usize = 32;

/// An active customer, as the bank described them at `read_at`.
#[derive(Clone, Debug)]
pub struct Customer {
    id: CustomerId,
    name: String,
    person: Option<Person>,
    owners: Vec<String>,
    accounts: BTreeMap<AccountId, String>,
    read_at: Timestamp,
}

impl Customer {
    /// How long a read may rely on this. A write never does.
    pub const FRESH_FOR: SignedDuration = SignedDuration::from_mins(2);

    pub fn id(&self) -> &CustomerId {
        &self.id
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn person(&self) -> Option<&Person> {
        self.person.as_ref()
    }

    /// Each open account, with its name.
    pub fn accounts(&self) -> &BTreeMap<AccountId, String> {
        &self.accounts
    }

    pub(super) fn owners(&self) -> &[String] {
        &self.owners
    }

    pub(super) fn is_known_as(&self, id: &str) -> bool {
        self.id.as_str() == id || self.owners.iter().any(|owner| owner == id)
    }

    pub(crate) fn read_at(&self) -> Timestamp {
        self.read_at
    }

    pub(crate) fn is_fresh(&self, now: Timestamp) -> bool {
        now.duration_since(self.read_at) < Self::FRESH_FOR
    }

    pub(super) async fn read(
        bank: &impl Bank,
        lookups: &CustomerLookups,
        id: &CustomerId,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let inactive = || {
            let text = "The bank has this customer on hold, or no longer knows them. Stop, and tell them to contact the bank.";
            Refusal::new(Code::CustomerInactive, text)
        };
        let values = Values::default().with("customer.id", id.as_str());
        let profile = fetch(bank, &lookups.profile.request, &values).await.map_err(|fault| match fault {
            Fault::Missing => {
                bank.misfit(
                    "customer.profile found nobody; if that is so for every customer, check its route and login.customer_claim",
                );
                inactive()
            }
            _ => fault.outage(),
        })?;
        let is_active = lookups.profile.active.result(&profile);
        if !is_active.ok_or_else(|| misfit(bank, "customer.profile lacks the field that `active` names"))? {
            return Err(inactive());
        }
        let owners: Vec<String> = match &lookups.profile.owners {
            Some(field) => field.all(&profile).into_iter().filter_map(scalar).map(Into::into).collect(),
            None => vec![id.to_string()],
        };
        // An empty filter is, to many APIs, no filter at all.
        if owners.len() > MAX_OWNERS || owners.iter().any(String::is_empty) {
            return Err(misfit(bank, "a customer has an empty owner id, or more than 32").into());
        }
        if lookups.profile.name.is_absent(&profile) {
            bank.misfit("customer.profile lacks the field that `name` names");
        }
        let mut customer = Self {
            id: id.clone(),
            name: text::line(&lookups.profile.name.text(&profile).unwrap_or_default(), 100),
            person: person(&lookups.profile, &profile),
            owners,
            accounts: BTreeMap::new(),
            read_at: now,
        };

        customer.accounts = customer.list(bank, "accounts", &lookups.accounts).await?;
        Ok(customer)
    }

    /// The id and name of each row that is theirs and active.
    async fn list(
        &self,
        bank: &impl Bank,
        what: &str,
        list: &List,
    ) -> Result<BTreeMap<AccountId, String>, Refusal> {
        let values = Values::default().with("customer.id", self.id.as_str());
        let (pages, mut found) = (gather(bank, &list.request, &values, &self.owners).await, BTreeMap::new());
        for row in pages.map_err(Fault::outage)?.iter().flat_map(|page| list.rows.all(page)) {
            if list.owner.as_ref().is_some_and(|field| field.is_absent(row))
                || list.active.as_ref().is_some_and(|test| test.result(row).is_none())
            {
                bank.misfit(&format!(
                    "a row of customer.{what} lacks the field that `owner` or `active` names"
                ));
            }
            let is_theirs = list.owner.as_ref().is_none_or(|field| {
                field.all(row).into_iter().filter_map(scalar).any(|owner| self.is_known_as(&owner))
            });
            if is_theirs && list.active.as_ref().is_none_or(|test| test.passes(row)) {
                let id = list.id.text(row).and_then(|id| AccountId::parse(&id));
                let id = id.ok_or_else(|| misfit(bank, &format!("a row of customer.{what} has no id")))?;
                let name = text::line(&list.name.text(row).unwrap_or(id.as_str().into()), 100);
                found.insert(id, name);
            }
        }
        Ok(found)
    }
}

/// Some people have one name only, and the bank's API may leave the other out.
fn person(fields: &Profile, reply: &Value) -> Option<Person> {
    let [given, family, born] = [&fields.given_name, &fields.family_name, &fields.birth_date]
        .map(|field| field.as_ref().and_then(|field| field.text(reply)));
    Person::new(&given.unwrap_or_default(), &family.unwrap_or_default(), &born?)
}

/// Reads a customer for their own pages.
#[derive(Debug)]
pub struct CustomerLookup<'r> {
    rules: &'r Rules,
    customer: CustomerId,
    now: Timestamp,
}

impl<'r> CustomerLookup<'r> {
    pub fn clear(rules: &'r Rules, customer: &CustomerId, now: Timestamp) -> Cleared<Self> {
        let event = Event::Lookup { action: None, operation: None };
        let entry = Entry::new(Actors::Customer(customer.clone()), event, now);
        Cleared::new(entry, Self { rules, customer: customer.clone(), now })
    }
}

impl Work for CustomerLookup<'_> {
    type Output = Result<Customer, Refusal>;

    async fn run(self, bank: &impl Bank) -> Self::Output {
        Customer::read(bank, self.rules.catalog.customer(), &self.customer, self.now).await
    }
}

/// Reads a customer's payees, for the page that sets up a mandate.
#[derive(Debug)]
pub struct PayeeLookup<'r>(CustomerLookup<'r>);

impl<'r> PayeeLookup<'r> {
    pub fn clear(rules: &'r Rules, customer: &CustomerId, now: Timestamp) -> Cleared<Self> {
        let (entry, lookup) = CustomerLookup::clear(rules, customer, now).into_parts();
        Cleared::new(entry, Self(lookup))
    }
}

impl Work for PayeeLookup<'_> {
    type Output = Result<BTreeMap<AccountId, String>, Refusal>;

    async fn run(self, bank: &impl Bank) -> Self::Output {
        let Some(list) = &self.0.rules.catalog.customer().payees else { return Ok(BTreeMap::new()) };
        self.0.run(bank).await?.list(bank, "payees", list).await
    }
}
