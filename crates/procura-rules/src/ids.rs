//! Identifiers, each a type of its own. A call clones dozens, so they share their text.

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
            pub fn parse(text: &str) -> Option<Self> {
                let valid: fn(&str) -> bool = $valid;
                valid(text).then(|| Self(text.into()))
            }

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
            pub fn random() -> Self {
                Self(format!("{}{:032x}", $prefix, u128::from_be_bytes(random::bytes())).into())
            }
        }
    };
}

random_identifier!(GrantId, "grant_");
random_identifier!(
    /// The tokens that descend from one sign-in.
    FamilyId,
    "family_"
);
random_identifier!(OperationId, "op_");
random_identifier!(DisputeId, "dispute_");
random_identifier!(PackageId, "package_");

identifier!(
    /// The customer, as the bank's login names them.
    CustomerId,
    |text| is_external_id(text, 255),
    "a customer id has 1 to 255 characters and no control characters"
);
identifier!(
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
    Scope,
    // A subset of RFC 6749 section 3.3 that is safe inside a quoted header value.
    |text| {
        (1..=64).contains(&text.len())
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b":._-/".contains(&b))
    },
    "this is not a scope. Use up to 64 letters, digits and `:._-/`, such as `accounts:read`"
);

impl Name {
    /// One of the gateway's own.
    pub(crate) fn own(name: &'static str) -> Self {
        Self(name.into())
    }
}

impl ClientId {
    pub(crate) const REGISTERED_PREFIX: &str = "client_";

    /// The host of a metadata URL.
    pub fn host(&self) -> Option<String> {
        Some(url::Url::parse(&self.0).ok()?.host_str()?.trim_end_matches('.').to_owned())
    }

    /// The id of a client that registers itself.
    pub fn random() -> Self {
        Self(format!("{}{}", Self::REGISTERED_PREFIX, random::text::<16>()).into())
    }
}

fn is_random(text: &str, prefix: &str) -> bool {
    text.strip_prefix(prefix)
        .is_some_and(|rest| rest.len() == 32 && rest.bytes().all(|b| b.is_ascii_hexdigit()))
}

fn is_external_id(text: &str, max_bytes: usize) -> bool {
    (1..=max_bytes).contains(&text.len()) && !text.contains(char::is_control)
}

/// A set of scopes. It displays as OAuth writes it, separated by spaces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scopes(BTreeSet<Scope>);

impl Scopes {
    pub fn contains(&self, scope: &Scope) -> bool {
        self.0.contains(scope)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Scope> {
        self.0.iter()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    pub fn union(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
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
