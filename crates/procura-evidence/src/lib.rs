//! The dispute package: its format, its verifier and its report.
//! docs/reference/records.md describes the format.
//!
//! [`PackageBuilder`] makes a package and [`verify`] checks one. Both get the findings and the report from the same
//! examination of the records, so a report cannot say what the evidence does not. Nothing here does I/O or
//! reads a clock.

mod archive;
mod assemble;
mod finding;
mod keys;
mod manifest;
mod report;
mod verify;

use std::fmt::Display;

use procura_rules::text;

pub use crate::archive::{MAX_BYTES, MAX_ZIP_BYTES, PackageFiles};
pub use crate::assemble::{BankDetails, PackageBuilder};
pub use crate::finding::{Finding, Judgement};
pub use crate::keys::{BankKeys, KeyPurpose};
pub use crate::manifest::{Manifest, REPORT};
pub use crate::report::{EDITION, tell};
pub use crate::verify::{EvidenceSummary, VerifiedPackage, verify, verify_as};

/// Why a package is not sound, and the part of it that shows so.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{part}: {problem}")]
pub struct PackageFault {
    pub part: String,
    pub problem: String,
    /// The bank signed it, and only a later version can say more.
    pub is_too_new: bool,
}

impl PackageFault {
    /// Either may quote the package, and is bound for a terminal.
    fn new(part: &str, problem: impl ToString) -> Self {
        Self {
            part: text::line(part, 200),
            problem: text::line(&problem.to_string(), 400),
            is_too_new: false,
        }
    }

    fn too_new(what: &str, theirs: impl Display, ours: impl Display) -> Self {
        let problem =
            format!("it is of {what} {theirs}, and this version of procura reads up to {what} {ours}");
        Self { is_too_new: true, ..Self::new(manifest::MANIFEST, problem) }
    }
}
