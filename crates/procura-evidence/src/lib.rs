//! The dispute package: its format, its verifier and its report. docs/package.md describes the format.
//!
//! [`Assembly`] makes a package and [`verify`] checks one. Both get the findings and the report from the same
//! examination of the records, so a report cannot say what the evidence does not. Nothing here does I/O or
//! reads a clock.

mod archive;
mod assemble;
mod finding;
mod keys;
mod manifest;
mod report;
mod verify;

use procura_rules::text;

pub use crate::archive::{MAX_BYTES, MAX_ZIP_BYTES, Members};
pub use crate::assemble::{Assembly, Letterhead};
pub use crate::finding::{Finding, Judgement};
pub use crate::keys::{BankKeys, Purpose};
pub use crate::manifest::{Manifest, REPORT};
pub use crate::report::tell;
pub use crate::verify::{Tally, Verified, verify};

/// Why a package is not sound, and the part of it that shows so.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{part}: {problem}")]
pub struct Fault {
    pub part: String,
    pub problem: String,
}

impl Fault {
    /// Either may quote the package, and is bound for a terminal.
    fn new(part: &str, problem: impl ToString) -> Self {
        Self { part: text::line(part, 200), problem: text::line(&problem.to_string(), 400) }
    }
}
