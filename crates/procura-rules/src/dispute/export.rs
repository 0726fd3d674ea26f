//! The record that an evidence package was made.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{GrantId, OperationId, PackageId};

/// The record that an evidence package was made. It is added to each chain of records in the package, so that
/// a verifier can tell if a chain was cut short or left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Export {
    /// The package's id.
    pub id: PackageId,
    /// What staff asked the package to be about.
    pub subject: PackageSubject,
    /// The grants whose chains the package holds.
    pub grants: BTreeSet<GrantId>,
    /// The payments whose status the bank's API confirmed just before the export. It is `None` in data format
    /// 1, which did not ask.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status_confirmed: Option<BTreeSet<OperationId>>,
    /// Whether identity credentials are left out, because the package was asked for from a login with no
    /// recent second factor.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withholds_identity: bool,
}

/// What an evidence package is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PackageSubject {
    /// These operations.
    Operations(BTreeSet<OperationId>),
    /// All that was done in one PAP session, named by its `sid`.
    Session(String),
    /// All that was done under the grant.
    Grant,
    /// One application, which has a chain of its own and no grant.
    Application(OperationId),
}
