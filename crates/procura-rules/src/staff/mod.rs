//! What the bank's staff can do, and the role that each request needs. The staff's pages, the back office API
//! and the command line all use these types.

mod action;
mod registry_request;
mod request;
mod second_person;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::action::{SettledOutcome, StaffAction};
pub use self::registry_request::RegistryRequest;
pub use self::request::StaffRequest;
use self::second_person::LISTABLE;
pub use self::second_person::{
    Answer, AnswerError, AnsweredRequest, Basis, GuardedChange, PermittedChange, SecondPersonPolicy, Verdict,
    WaitingRequest,
};
use crate::initiator::Initiator;
use crate::text;

const MAX_REASON_CHARS: usize = 200;

/// What a member of staff is allowed to do. Each role includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// May look at records, and change nothing.
    Viewer,
    /// May also answer conversations.
    Support,
    /// May also handle disputes, disconnect agents, reset keys, settle operations and place legal holds.
    Disputes,
    /// May also change the agent registry, release legal holds and erase records.
    Administrator,
}

/// An authenticated member of staff, or one of the bank's systems.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staff {
    /// Who they are, as records will name them.
    pub who: Initiator,
    /// The role that they hold.
    pub role: Role,
}

/// A staff request whose role has been checked. Only [`Staff::allow`] makes one, and the services carry out
/// nothing else, so the check cannot be skipped.
#[derive(Debug)]
#[must_use]
pub struct AuthorizedRequest {
    staff: Staff,
    action: StaffRequest,
    reason: Option<String>,
}

/// The error for a request that needs a higher role. It holds the role that is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("That takes the {0} role, which you do not have. Nothing was changed.")]
pub struct Forbidden(Role);

impl Staff {
    /// Checks that they hold `role` or a higher one, and returns who they are.
    pub fn has(&self, role: Role) -> Result<&Initiator, Forbidden> {
        if self.role >= role { Ok(&self.who) } else { Err(Forbidden(role)) }
    }

    /// Checks that their role allows the request.
    pub fn allow(&self, action: StaffRequest) -> Result<AuthorizedRequest, Forbidden> {
        self.has(action.role())?;
        Ok(AuthorizedRequest { staff: self.clone(), action, reason: None })
    }
}

impl AuthorizedRequest {
    /// Adds what to tell a second person, for an action that takes no reason of its own.
    pub fn with_reason(self, reason: Option<String>) -> Self {
        Self { reason, ..self }
    }

    /// What to tell a second person, as staff typed it.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// Who made the request, and the request itself.
    pub fn into_parts(self) -> (Staff, StaffRequest) {
        (self.staff, self.action)
    }
}

/// Takes `reason` out of the members of an action that has no reason of its own, and can wait for a second person.
pub fn take_reason(action: &str, members: &mut Map<String, Value>) -> Result<Option<String>, String> {
    // `settle` has a reason of its own. `report_status` cannot be listed, but waits whenever `settle` does.
    let takes_reason = action == "report_status" || action != "settle" && LISTABLE.contains(&action);
    match takes_reason.then(|| members.remove("reason")).flatten() {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(reason)) => Ok(Some(reason)),
        Some(_) => Err("`reason`: expected a string.".to_owned()),
    }
}

/// Cleans the reason that staff typed, so that it is fit for a record. Fails if it is empty.
pub fn reason(typed: &str) -> Result<String, &'static str> {
    Some(text::line(typed, MAX_REASON_CHARS))
        .filter(|reason| !reason.is_empty())
        .ok_or("Say why in a few words, for the record.")
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Viewer => "viewer",
            Self::Support => "support",
            Self::Disputes => "disputes",
            Self::Administrator => "administrator",
        })
    }
}
