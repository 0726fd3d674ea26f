//! What the bank's staff can do, and the role that each thing takes. Pages, the API and the command line all end here.

mod action;
mod registry_request;
mod request;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::action::{SettledOutcome, StaffAction};
pub use self::registry_request::RegistryRequest;
pub use self::request::StaffRequest;
use crate::initiator::Initiator;
use crate::text;

const MAX_REASON_CHARS: usize = 200;

/// Each has all that the ones before it have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    Disputes,
    Administrator,
}

/// Somebody who has shown their role.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staff {
    pub who: Initiator,
    pub role: Role,
}

/// An action whose role has been checked. Nothing else can be carried out.
#[derive(Debug)]
#[must_use]
pub struct AuthorizedRequest {
    who: Initiator,
    action: StaffRequest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("That takes the {0} role, which you do not have. Nothing was changed.")]
pub struct Forbidden(Role);

impl Staff {
    pub fn has(&self, role: Role) -> Result<&Initiator, Forbidden> {
        if self.role >= role { Ok(&self.who) } else { Err(Forbidden(role)) }
    }

    pub fn allow(&self, action: StaffRequest) -> Result<AuthorizedRequest, Forbidden> {
        Ok(AuthorizedRequest { who: self.has(action.role())?.clone(), action })
    }
}

impl AuthorizedRequest {
    pub fn into_parts(self) -> (Initiator, StaffRequest) {
        (self.who, self.action)
    }
}

/// Why staff did something, fit for a record.
pub fn reason(typed: &str) -> Result<String, &'static str> {
    Some(text::line(typed, MAX_REASON_CHARS))
        .filter(|reason| !reason.is_empty())
        .ok_or("Say why in a few words, for the record.")
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Viewer => "viewer",
            Self::Disputes => "disputes",
            Self::Administrator => "administrator",
        })
    }
}
