//! Why a package is refused.

use std::fmt::Display;

use procura_rules::text;

/// Why a package is not sound, and the part of it that shows so.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{part}: {problem}")]
pub struct PackageFault {
    /// The name of the file at fault, or "the zip".
    pub part: String,
    /// What is wrong with that part.
    pub problem: String,
    /// Whether the bank did sign the package, but in a later format or edition than this release can check.
    pub is_too_new: bool,
}

impl PackageFault {
    /// Both texts may quote the package and end up on a terminal, so each is cut to one short, plain line.
    pub(crate) fn new(part: &str, problem: impl ToString) -> Self {
        Self {
            part: text::line(part, 200),
            problem: text::line(&problem.to_string(), 400),
            is_too_new: false,
        }
    }

    pub(crate) fn too_new(part: &str, what: &str, theirs: impl Display, ours: impl Display) -> Self {
        let problem =
            format!("it is of {what} {theirs}, and this version of procura reads up to {what} {ours}");
        Self { is_too_new: true, ..Self::new(part, problem) }
    }
}
