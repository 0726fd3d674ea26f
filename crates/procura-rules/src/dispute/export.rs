//! The record that an evidence package was made.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{GrantId, OperationId, PackageId};

/// One making of a package. It is recorded in each chain that the package holds, so none can be cut short or left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Export {
    pub id: PackageId,
    pub subject: PackageSubject,
    pub grants: BTreeSet<GrantId>,
    /// The payments whose status the bank's API gave just before. `None` in format 1, which did not ask.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status_confirmed: Option<BTreeSet<OperationId>>,
    /// Whether identity credentials are left out, because it is for a login with no fresh second factor.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withholds_identity: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PackageSubject {
    Operations(BTreeSet<OperationId>),
    /// A PAP session, by its `sid`.
    Session(String),
    /// All that was done under the grant.
    Grant,
}
