//! Cutting a reply down to what is the customer's, and of no account that they kept back.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Customer;
use crate::catalog::{IdNames, Ownership, items, scalar};
use crate::grant::Grant;

/// A number with fewer digits could as well be an amount, or the id of something else.
const DISTINCTIVE_DIGITS: usize = 8;

/// One customer's accounts, as one sign-in may and may not see them.
pub(super) struct Sharing<'a> {
    customer: &'a Customer,
    grant: &'a Grant,
    id_names: &'a IdNames,
    /// Theirs, but not in the grant or no longer open.
    kept_back: BTreeSet<&'a str>,
}

/// When an object in a reply counts as being of an account that was kept back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Suspicion {
    /// Only when it says so, in `id`, `account` or `account_id`. The catalog has shown whose the reply is, so any other
    /// mention is of the other side of a transfer, or the like.
    OwnAccount,
    /// Whenever it mentions that account.
    AnyMention,
}

impl Suspicion {
    /// `is_confined` is whether the catalog shows that the reply is of no account but granted ones.
    pub(super) fn of(is_confined: bool) -> Self {
        if is_confined { Self::OwnAccount } else { Self::AnyMention }
    }
}

/// `account`, `fromAcct`, `ACC_NO`.
fn speaks_of_account(name: &str) -> bool {
    name.to_ascii_lowercase().contains("acc")
}

impl<'a> Sharing<'a> {
    pub(super) fn new(customer: &'a Customer, grant: &'a Grant, id_names: &'a IdNames) -> Self {
        let mut sharing = Self { customer, grant, id_names, kept_back: BTreeSet::new() };
        sharing.kept_back = customer.every_account().filter(|id| !sharing.is_shared(id)).collect();
        sharing
    }

    fn is_shared(&self, id: &str) -> bool {
        self.grant.accounts.contains_key(id) && self.customer.accounts().contains_key(id)
    }

    /// Whether `id`, in an argument or member called `name`, is an account that was kept back.
    pub(super) fn is_kept_back(&self, name: &str, id: &str) -> bool {
        let is_distinctive = id.len() >= DISTINCTIVE_DIGITS || !id.bytes().all(|b| b.is_ascii_digit());
        self.kept_back.contains(id) && (is_distinctive || speaks_of_account(name))
    }

    /// Drops from a reply whatever is not the customer's, or not shared. False if that is all of it.
    pub(super) fn keep_own(&self, ownership: &Ownership, suspicion: Suspicion, reply: &mut Value) -> bool {
        let Some(field) = ownership.field() else {
            return matches!(ownership, Ownership::Public) || self.prune(reply, suspicion);
        };
        let is_own = |value: &Value| {
            let ids = || items(value).iter().filter_map(scalar);
            match ownership {
                Ownership::Account(_) => {
                    ids().any(|id| self.is_shared(&id))
                        && !ids().any(|id| self.kept_back.contains(id.as_ref()))
                }
                _ => ids().any(|id| self.customer.is_owner(self.id_names, ownership, &id)),
            }
        };
        field.retain(reply, &is_own) && field.rows_mut(reply).is_some_and(|rows| self.prune(rows, suspicion))
    }

    /// Drops, at any depth, what is of an account that was kept back. False if `value` itself is.
    ///
    /// Only a reply can show that the rows of a payee or an owner have accounts too, or that an account comes with a
    /// list of the others.
    pub(super) fn prune(&self, value: &mut Value, suspicion: Suspicion) -> bool {
        if self.kept_back.is_empty() {
            return true;
        }
        let is_wary = suspicion == Suspicion::AnyMention;
        if let Value::Object(members) = value {
            members.retain(|key, _| !self.kept_back.contains(key.as_str()));
        }
        if value.is_object() && (self.is_own_account(value) || is_wary && self.mentions("", value, false)) {
            return false;
        }
        match value {
            Value::Array(rows) => {
                rows.retain_mut(|row| {
                    !(is_wary && self.mentions("", row, true)) && self.prune(row, suspicion)
                });
            }
            Value::Object(members) => {
                for member in members.values_mut() {
                    if !self.prune(member, suspicion) {
                        *member = Value::Null;
                    }
                }
            }
            _ => {}
        }
        true
    }

    fn is_own_account(&self, object: &Value) -> bool {
        object.as_object().into_iter().flatten().any(|(name, member)| {
            let is_called = |word: &&str| name.replace(['_', '-'], "").eq_ignore_ascii_case(word);
            let id = scalar(member.get("id").unwrap_or(member));
            id.is_some_and(|id| self.is_kept_back(name, &id))
                && ["id", "account", "accountid"].iter().any(is_called)
        })
    }

    /// `name` is the member that `value` stands in. Without `in_rows`, objects in lists do not count: each is dropped
    /// alone, and not with the envelope around it.
    fn mentions(&self, name: &str, value: &Value, in_rows: bool) -> bool {
        match value {
            Value::Object(members) => members.iter().any(|(key, member)| {
                // In `account.id`, it is the outer name that says what the number is.
                self.mentions(if key == "id" { name } else { key }, member, in_rows)
            }),
            Value::Array(rows) => {
                rows.iter().any(|row| (in_rows || !row.is_object()) && self.mentions(name, row, in_rows))
            }
            _ => scalar(value).is_some_and(|id| self.is_kept_back(name, &id)),
        }
    }
}
