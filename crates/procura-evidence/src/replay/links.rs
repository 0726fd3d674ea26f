//! The hashes that tie a chain's records to one another, and to the log.

use std::fmt::Display;

use procura_formats::Digest;
use procura_formats::log::{Checkpoint, Inclusion};
use procura_rules::record::{Chain, ChainHead, Record};

use super::PackageReader;
use crate::{PackageFault, manifest};

pub(super) fn fault(chain: &Chain, number: i64, problem: impl Display) -> PackageFault {
    PackageFault::new(&manifest::records_name(chain), format!("record {number}: {problem}"))
}

/// Follows the hashes from one listed record to the next, across any routine records that are skipped.
pub(super) struct ChainLinks<'c> {
    chain: &'c Chain,
    name: String,
    pub(super) head: ChainHead,
    ends_in_routine_record: bool,
    pub(super) skipped: i64,
    pub(super) after_skips: Vec<i64>,
    /// Whether records were skipped, and no core record since has committed to the core records before it.
    pub(super) has_unvouched_skip: bool,
    /// Whether the latest core record is of stored format 1.
    is_in_format_1: bool,
    pub(super) skips_in_format_1: bool,
}

impl<'c> ChainLinks<'c> {
    pub(super) fn new(chain: &'c Chain) -> Self {
        Self {
            chain,
            name: chain.to_string(),
            head: ChainHead::EMPTY,
            ends_in_routine_record: false,
            skipped: 0,
            after_skips: Vec::new(),
            has_unvouched_skip: false,
            is_in_format_1: false,
            skips_in_format_1: false,
        }
    }

    pub(super) fn follow(
        &mut self,
        record: &Record,
        checkpoint: &Checkpoint,
        reader: &mut PackageReader<'_>,
    ) -> Result<(), PackageFault> {
        let before = self.head;
        let next = before.follow(&self.name, record);
        self.head = next.ok_or_else(|| {
            fault(self.chain, before.length.saturating_add(1), "it was changed, removed or moved")
        })?;
        if before.is_short_of(record) {
            if self.ends_in_routine_record {
                position_in_log(self.chain, before.length, &before.hash, checkpoint, reader)?;
            }
            self.skipped += record.number - before.length - 1;
            self.after_skips.push(record.number);
            self.has_unvouched_skip = true;
        }
        self.ends_in_routine_record = !record.is_core();
        if record.is_core() {
            let is_of_format_1 = record.core_before.is_none();
            self.skips_in_format_1 |= self.has_unvouched_skip && (is_of_format_1 || self.is_in_format_1);
            self.has_unvouched_skip &= is_of_format_1;
            self.is_in_format_1 = is_of_format_1;
        }
        Ok(())
    }
}

/// Checks the package's proof that a record is in the log, and returns its position there.
pub(super) fn position_in_log(
    chain: &Chain,
    number: i64,
    hash: &Digest,
    checkpoint: &Checkpoint,
    reader: &mut PackageReader<'_>,
) -> Result<u64, PackageFault> {
    let name = manifest::inclusion_name(chain, number);
    Inclusion::verify(reader.text(&name)?, hash, checkpoint).map_err(|error| PackageFault::new(&name, error))
}
