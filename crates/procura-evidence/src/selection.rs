//! Choosing which of a chain's records a package lists: every core record, and a bounded number of routine ones.

use std::collections::{BTreeSet, VecDeque};

use procura_rules::dispute::PackageSubject;
use procura_rules::record::Record;

/// How many records are listed before each record of an operation in question, to show what led to it.
const BEFORE_AN_OPERATION: i64 = 30;
/// The same in a package about a grant or a session, which may have thousands of operations. It takes in the agent's
/// call and its look-up.
const BEFORE_ONE_OF_MANY: i64 = 2;
/// How many of each chain's latest records are listed. A short chain is so listed whole.
const LATEST: i64 = 100;
/// How many of the latest records of a grant or a session are listed in a package that is about it.
const LATEST_OF_SUBJECT: u16 = 5000;

/// The records of one chain that a package will list.
#[derive(Default)]
pub(crate) struct Selection {
    /// The core records, and what comes directly before those that the package is about.
    numbers: BTreeSet<i64>,
    /// The latest routine records that the package is about.
    routine: VecDeque<i64>,
    has_subject: bool,
}

impl Selection {
    /// Takes in the chain's next surveyed record. `is_subject` says whether the package is about it.
    pub(crate) fn add(&mut self, subject: &PackageSubject, record: &Record, is_subject: bool) {
        self.has_subject |= is_subject;
        if record.is_core() {
            let before = match subject {
                _ if !is_subject => 0,
                PackageSubject::Operations(_) | PackageSubject::Application(_) => BEFORE_AN_OPERATION,
                PackageSubject::Session(_) | PackageSubject::Grant => BEFORE_ONE_OF_MANY,
            };
            self.numbers.extend((record.number - before).max(1)..=record.number);
        } else if is_subject {
            if self.routine.len() == usize::from(LATEST_OF_SUBJECT) {
                self.routine.pop_front();
            }
            self.routine.push_back(record.number);
        }
    }

    /// The chosen numbers in order. The last is that of the export's own record, which is a core record.
    pub(crate) fn into_numbers(mut self, subject: &PackageSubject) -> Vec<i64> {
        let is_whole_grant = self.has_subject && *subject == PackageSubject::Grant;
        let latest = if is_whole_grant { LATEST_OF_SUBJECT.into() } else { LATEST };
        let last = self.numbers.last().copied().unwrap_or(0);
        self.numbers.extend((last - latest).max(1)..last);
        self.numbers.extend(self.routine);
        self.numbers.into_iter().collect()
    }
}
