//! The record that accounts for erased bodies.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The bodies that were dropped from a chain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erasure {
    /// The first and last number of each run, in order.
    pub runs: Vec<(i64, i64)>,
    /// Whether no body but an erasure's is left before it. Only then do records of authority go.
    pub everything: bool,
}

impl Erasure {
    /// The erasure of the records with these numbers.
    pub fn of(numbers: &BTreeSet<i64>, everything: bool) -> Self {
        let mut runs: Vec<(i64, i64)> = Vec::new();
        for &number in numbers {
            match runs.last_mut() {
                Some((_, last)) if *last + 1 == number => *last = number,
                _ => runs.push((number, number)),
            }
        }
        Self { runs, everything }
    }

    /// Whether the record with this number is among those erased.
    pub fn covers(&self, number: i64) -> bool {
        let run = self.runs.get(self.runs.partition_point(|(_, last)| *last < number));
        run.is_some_and(|(first, _)| *first <= number)
    }
}
