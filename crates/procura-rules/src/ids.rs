//! Identifiers, each with a type of its own so that one cannot be passed for another. Clones share their
//! text.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use procura_formats::random;
use serde::{Deserialize, Serialize};

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident, $valid:expr, $form:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            /// Returns `None` if `text` does not have the form of this identifier.
            pub fn parse(text: &str) -> Option<Self> {
                let valid: fn(&str) -> bool = $valid;
                valid(text).then(|| Self(text.into()))
            }

            /// The identifier as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = &'static str;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                Self::parse(&text).ok_or($form)
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

macro_rules! random_identifier {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        identifier!($(#[$doc])* $name, |text| is_random(text, $prefix), "not an id that this gateway issued");

        impl $name {
            /// A new id, made from 128 random bits.
            pub fn random() -> Self {
                Self(format!("{}{:032x}", $prefix, u128::from_be_bytes(random::bytes())).into())
            }
        }
    };
}

random_identifier!(
    /// The id of a grant: what one customer allows one agent.
    GrantId,
    "grant_"
);
random_identifier!(
    /// The id of a token family: all the tokens that descend from one sign-in.
    FamilyId,
    "family_"
);
random_identifier!(
    /// The id of an operation: one write, such as a payment, or a standing mandate.
    OperationId,
    "op_"
);
random_identifier!(
    /// The id of a conversation between an agent and the bank.
    ConversationId,
    "cnv_"
);
random_identifier!(
    /// The id of a dispute.
    DisputeId,
    "dispute_"
);
random_identifier!(
    /// The id of an evidence package.
    PackageId,
    "package_"
);
random_identifier!(
    /// The id of a staff request that waits for a second person.
    StaffRequestId,
    "request_"
);

identifier!(
    /// A customer's id, as the bank's login gives it.
    CustomerId,
    |text| is_external_id(text, 255),
    "a customer id has 1 to 255 characters and no control characters"
);
identifier!(
    /// An account's id, as the bank's API gives it.
    AccountId,
    |text| is_external_id(text, 255),
    "an account id has 1 to 255 characters and no control characters"
);
identifier!(
    /// An agent's OAuth `client_id`.
    ClientId,
    |text| is_external_id(text, 512),
    "a client id has 1 to 512 characters and no control characters"
);
identifier!(
    /// The name of an action, argument, look-up, term or service.
    Name,
    |text| {
        text.len() <= 64
            && text.starts_with(|c: char| c.is_ascii_lowercase())
            && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_')
    },
    "this is not a name. Use up to 64 lower-case letters, digits and underscores, such as `list_accounts`"
);
identifier!(
    /// An OAuth scope: a group of actions that a customer allows together.
    Scope,
    // A subset of RFC 6749 section 3.3 that is safe inside a quoted header value.
    |text| {
        (1..=64).contains(&text.len())
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b":._-/".contains(&b))
    },
    "this is not a scope. Use up to 64 letters, digits and `:._-/`, such as `accounts:read`"
);

impl OperationId {
    /// The same id as a version 4 UUID, for an API that takes no other key. Six of its bits give way to the version and
    /// the variant (RFC 9562 section 5.4).
    pub(crate) fn uuid(&self) -> String {
        let bits = u128::from_str_radix(self.0.trim_start_matches("op_"), 16).unwrap_or_default();
        uuid::Builder::from_random_bytes(bits.to_be_bytes()).into_uuid().to_string()
    }
}

impl Name {
    /// A name that is built into the gateway, and so needs no validation.
    pub(crate) fn own(name: &'static str) -> Self {
        Self(name.into())
    }
}

impl ClientId {
    /// How the id of every dynamically registered client begins.
    pub(crate) const REGISTERED_PREFIX: &str = "client_";

    /// The host in this id, if the id is the URL of a client metadata document.
    pub fn host(&self) -> Option<String> {
        Some(url::Url::parse(&self.0).ok()?.host_str()?.trim_end_matches('.').to_owned())
    }

    /// A new id for a client that registers itself (RFC 7591).
    pub fn random() -> Self {
        Self(format!("{}{}", Self::REGISTERED_PREFIX, random::text::<16>()).into())
    }
}

/// Whether `text` has the form of an id that the gateway generates: `prefix` and 32 hexadecimal digits.
fn is_random(text: &str, prefix: &str) -> bool {
    text.strip_prefix(prefix)
        .is_some_and(|rest| rest.len() == 32 && rest.bytes().all(|b| b.is_ascii_hexdigit()))
}

/// Whether `text` is acceptable as an id that another system chose.
fn is_external_id(text: &str, max_bytes: usize) -> bool {
    (1..=max_bytes).contains(&text.len()) && !text.contains(char::is_control)
}

/// A set of scopes. It displays as OAuth writes it, separated by spaces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scopes(BTreeSet<Scope>);

impl Scopes {
    /// Whether `scope` is in the set.
    pub fn contains(&self, scope: &Scope) -> bool {
        self.0.contains(scope)
    }

    /// Whether the set has no scopes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each scope, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Scope> {
        self.0.iter()
    }

    /// The scopes that are in both sets.
    pub fn intersection(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    /// Drops the scopes that `other` lacks.
    pub(crate) fn retain_those_in(&mut self, other: &Self) {
        self.0.retain(|scope| other.contains(scope));
    }

    /// The scopes that are in either set.
    pub fn union(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    /// The scopes that are in this set, and not in the other.
    pub fn without(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }
}

impl FromIterator<Scope> for Scopes {
    fn from_iter<I: IntoIterator<Item = Scope>>(scopes: I) -> Self {
        Self(scopes.into_iter().collect())
    }
}

impl fmt::Display for Scopes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(Scope::as_str).collect::<Vec<_>>().join(" "))
    }
}
