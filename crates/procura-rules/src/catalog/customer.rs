//! The look-ups that say who a customer is, and what is theirs.

use serde::Deserialize;

use super::action::Ownership;
use super::field::{Field, Test};
use super::request::Request;
use crate::source::At;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CustomerLookups {
    pub(crate) profile: Profile,
    pub(crate) accounts: Accounts,
    /// Lets the bank's fraud system refuse an operation.
    pub(crate) screen: Option<Screen>,
    /// Tells the bank of a new passkey.
    pub(crate) notice: Option<Notice>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Profile {
    pub(crate) request: Request,
    pub(crate) name: Field,
    pub(crate) birth_date: Option<Field>,
    /// The ids under which the customer owns things. Without it, their own id is the only one.
    pub(crate) owners: Option<Field>,
    pub(crate) active: Test,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Accounts {
    pub(crate) request: Request,
    pub(crate) rows: Field,
    pub(crate) id: Field,
    pub(crate) name: Field,
    pub(crate) owner: Option<Field>,
    pub(crate) active: Option<Test>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Screen {
    pub(crate) request: Request,
    pub(crate) allow: Test,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Notice {
    pub(crate) request: Request,
}

/// Says whether an identifier that an agent supplied is the customer's.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lookup {
    pub(crate) request: Request,
    /// Where the reply repeats the identifier, so that a loose match or another route cannot pass.
    pub(crate) id: Field,
    pub(crate) ownership: At<Ownership>,
}
