//! Fuzz targets for the parsers that Procura has of its own. `scripts/fuzz` runs them.
//!
//! An input is the name of a parser, a line break, and a recipe for what that parser reads, as the `recipe` module
//! describes. An error means that the input was refused, which is fine. A panic is a finding.
#![warn(missing_docs)]
#![expect(clippy::expect_used, reason = "a panic is how a target reports a finding")]

mod calls;
mod config;
mod conversations;
mod credentials;
mod fixtures;
mod gateway;
mod intent;
mod openapi;
mod package;
mod parser;
mod recipe;
mod signatures;
mod world;

use anyhow::{Context, Result};

use crate::parser::{Parser, parts};

/// A group of parsers that are fuzzed together, with their seeds.
pub struct FuzzTarget {
    /// The name that `scripts/fuzz` takes, which is also that of the file in `seeds`.
    pub name: &'static str,
    parsers: &'static [Parser],
    /// The text of the seeds file. A blank line separates two seeds, and a backslash joins two lines.
    written: &'static str,
    generated: fn() -> Vec<Vec<u8>>,
}

macro_rules! target {
    ($name:ident) => {
        target!($name, Vec::new)
    };
    ($name:ident, $generated:expr) => {
        FuzzTarget {
            name: stringify!($name),
            parsers: $name::PARSERS,
            written: include_str!(concat!("../seeds/", stringify!($name), ".txt")),
            generated: $generated,
        }
    };
}

/// Every fuzz target.
pub static TARGETS: &[FuzzTarget] = &[
    target!(signatures),
    target!(credentials),
    target!(intent),
    target!(calls),
    target!(conversations),
    target!(package, package::seeds),
    target!(config, config::seeds),
    target!(openapi, openapi::seeds),
    target!(gateway),
];

impl FuzzTarget {
    /// Runs the parser that the input's first line names. Returns an error if the input is refused.
    pub fn run(&self, input: &[u8]) -> Result<()> {
        let [name, rest] = parts(input, b'\n');
        let (_, parser) = self.parsers.iter().find(|(own, _)| own.as_bytes() == name).context("no parser")?;
        parser(&recipe::expand(rest).context("not a recipe")?)
    }

    /// The inputs to start from. Each is accepted, so that the fuzzer begins beyond every check.
    pub fn seeds(&self) -> Vec<Vec<u8>> {
        let written = self.written.trim_end().replace("\\\n", "");
        written.split("\n\n").map(Vec::from).chain((self.generated)()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_parser_has_a_seed_and_accepts_it() {
        let mut faults = Vec::new();
        for target in TARGETS {
            let seeds = target.seeds();
            for (name, _) in target.parsers {
                assert!(seeds.iter().any(|seed| parts::<2>(seed, b'\n')[0] == name.as_bytes()), "{name}");
            }
            for (number, seed) in seeds.iter().enumerate() {
                faults
                    .extend(target.run(seed).err().map(|error| format!("{} {number}: {error}", target.name)));
            }
        }
        assert!(faults.is_empty(), "{faults:#?}");
    }
}
