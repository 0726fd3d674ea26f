//! One chain: that its records follow one another, that the log has it, and that nothing is left out of it that may not be.

use std::fmt::Display;

use jiff::{SignedDuration, Timestamp};
use procura_formats::log::Checkpoint;
use procura_rules::record::{Chain, Event, Record, RecordClass, RecordEntry, RecordKind};
use procura_rules::retention::Erasure;

use super::PackageReader;
use super::links::{ChainLinks, fault, position_in_log};
use crate::PackageFault;
use crate::manifest::{self, Manifest};

/// The least retention, less a day for nodes' clocks.
const YOUNGEST_ERASED: SignedDuration = SignedDuration::from_hours(29 * 24);

/// A chain that is in the log, and that skips or withholds only what it may.
pub(crate) struct VerifiedChain {
    pub(crate) chain: Chain,
    /// How many of its records the package lists, with or without their bodies.
    pub(crate) listed: i64,
    /// How many routine records the package skips.
    pub(crate) skipped: i64,
    /// Whether it skips any among records of stored format 1, which did not commit to the core records before them.
    pub(crate) skips_in_format_1: bool,
    pub(crate) made_at: Timestamp,
    pub(crate) disclosed: Vec<DisclosedRecord>,
    /// How many records have no body: reads that were kept back, and whatever was erased.
    pub(crate) withheld: usize,
    pub(crate) erased: usize,
    pub(crate) has_erased_operations: bool,
    pub(crate) has_erased_authority: bool,
    /// The numbers of the agent's own reads among those, in order.
    withheld_reads: Vec<i64>,
    /// The number of each record that follows skipped ones, in order.
    after_skips: Vec<i64>,
}

/// A record with its body.
pub(crate) struct DisclosedRecord {
    pub(crate) number: i64,
    pub(crate) entry: RecordEntry,
    /// Its position in the log, where the package proves one.
    pub(crate) leaf: Option<u64>,
}

impl VerifiedChain {
    pub(crate) fn read(
        chain: Chain,
        manifest: &Manifest,
        checkpoint: &Checkpoint,
        reader: &mut PackageReader<'_>,
    ) -> Result<Self, PackageFault> {
        let mut links = ChainLinks::new(&chain);
        let mut disclosed = Vec::<DisclosedRecord>::new();
        let mut absent = Vec::new();
        for line in reader.text(&manifest::records_name(&chain))?.lines() {
            let record: Record = serde_json::from_str(line)
                .map_err(|error| fault(&chain, links.head.length.saturating_add(1), error))?;
            links.follow(&record, checkpoint, reader)?;
            let number = record.number;
            let fault = |problem: &dyn Display| fault(&chain, number, problem);
            let kind = RecordKind::parse(&record.kind).ok_or_else(|| fault(&"its kind is unknown"))?;
            let Some(entry) = record.entry().map_err(|error| fault(&error))? else {
                absent.push((number, kind));
                continue;
            };
            if entry.event.kind() != kind
                || entry.chain() != chain
                || entry.actors.customer() != manifest.customer.as_ref()
            {
                return Err(fault(&"it is of another kind, chain or customer than it says"));
            }
            let mut leaf = None;
            if manifest::needs_inclusion(kind) || is_export(&entry, manifest) {
                leaf = Some(position_in_log(&chain, number, &record.hash, checkpoint, reader)?);
            }
            disclosed.push(DisclosedRecord { number, entry, leaf });
        }
        let ChainLinks { head, skipped, skips_in_format_1, has_unvouched_skip, after_skips, .. } = links;
        if has_unvouched_skip {
            return Err(fault(
                &chain,
                head.length,
                "records are skipped, and nothing shows that they are routine",
            ));
        }
        // Whatever happened before the export is before its record, so a chain that ends there hides nothing.
        let last =
            disclosed.last().filter(|last| last.number == head.length && is_export(&last.entry, manifest));
        let made_at = last
            .ok_or_else(|| {
                fault(
                    &chain,
                    head.length.saturating_add(1),
                    "the chain is cut short: it does not end with this export",
                )
            })?
            .entry
            .at;
        let erased = check_absent(&chain, &disclosed, &absent)?;
        Ok(Self {
            chain,
            listed: head.length - skipped,
            skipped,
            after_skips,
            skips_in_format_1,
            made_at,
            disclosed,
            withheld: absent.len() - erased.len(),
            erased: erased.len(),
            has_erased_operations: erased.contains(&RecordClass::Operation),
            has_erased_authority: erased.contains(&RecordClass::Authority),
            withheld_reads: absent
                .iter()
                .filter(|(_, kind)| *kind == RecordKind::Read)
                .map(|(number, _)| *number)
                .collect(),
        })
    }

    /// Takes a chain's core records and their positions in the log on the store's word. Only a preview may do that.
    /// It counts no skipped or withheld records, since it writes no report.
    pub(crate) fn trusting(chain: &Chain, records: &[(Record, u64)]) -> Result<Self, PackageFault> {
        let mut disclosed = Vec::new();
        let mut erased = Vec::new();
        for (record, leaf) in records {
            match record.entry().map_err(|error| fault(chain, record.number, error))? {
                Some(entry) => {
                    disclosed.push(DisclosedRecord { number: record.number, entry, leaf: Some(*leaf) })
                }
                None => erased.extend(RecordKind::parse(&record.kind).map(RecordKind::class)),
            }
        }
        Ok(Self {
            chain: chain.clone(),
            listed: 0,
            skipped: 0,
            skips_in_format_1: false,
            made_at: disclosed.last().map_or(Timestamp::UNIX_EPOCH, |last| last.entry.at),
            disclosed,
            withheld: 0,
            erased: erased.len(),
            has_erased_operations: erased.contains(&RecordClass::Operation),
            has_erased_authority: erased.contains(&RecordClass::Authority),
            withheld_reads: Vec::new(),
            after_skips: Vec::new(),
        })
    }

    /// How many reads the agent made between two records, whose content the package does not show.
    pub(crate) fn withheld_reads_between(&self, earlier: &DisclosedRecord, later: &DisclosedRecord) -> usize {
        let count_before = |disclosed: &DisclosedRecord| {
            self.withheld_reads.partition_point(|number| *number < disclosed.number)
        };
        count_before(later).saturating_sub(count_before(earlier))
    }

    /// Whether the package skips the record directly before this one.
    pub(crate) fn skips_before(&self, record: &DisclosedRecord) -> bool {
        self.after_skips.binary_search(&record.number).is_ok()
    }

    pub(super) fn fault(&self, at: &DisclosedRecord, problem: impl Display) -> PackageFault {
        fault(&self.chain, at.number, problem)
    }
}

fn is_export(entry: &RecordEntry, manifest: &Manifest) -> bool {
    matches!(&entry.event, Event::Export(export) if *export == manifest.export)
}

/// Only a read may simply be withheld. Any other body is there, or a later record tells of its erasure. A record
/// of authority goes only with everything before it. Returns the classes of what was erased.
fn check_absent(
    chain: &Chain,
    disclosed: &[DisclosedRecord],
    absent: &[(i64, RecordKind)],
) -> Result<Vec<RecordClass>, PackageFault> {
    let first_kept = disclosed
        .iter()
        .find(|disclosed| disclosed.entry.event.kind().class() != RecordClass::Erasure)
        .map_or(0, |disclosed| disclosed.number);
    let mut runs = Vec::new();
    let mut fresh_start = 0;
    for record in disclosed {
        let Event::Erasure(erasure) = &record.entry.event else { continue };
        for &(first, last) in &erasure.runs {
            // A record is no older than the one before it.
            let before = disclosed
                .get(..disclosed.partition_point(|disclosed| disclosed.number < last))
                .and_then(<[DisclosedRecord]>::last);
            if last >= record.number
                || before
                    .is_some_and(|before| record.entry.at.duration_since(before.entry.at) < YOUNGEST_ERASED)
            {
                return Err(fault(chain, last, "it was erased within 30 days, which no retention allows"));
            }
            runs.push((first, last));
        }
        if erasure.everything && record.number < first_kept {
            fresh_start = record.number;
        }
    }
    runs.sort_unstable();
    // Two erasures that ran at once may overlap.
    runs.dedup_by(|next, run| (next.0 <= run.1).then(|| run.1 = run.1.max(next.1)).is_some());
    let all = Erasure { runs, everything: false };
    let mut erased = Vec::new();
    for &(number, kind) in absent {
        match kind.class() {
            RecordClass::Authority if number > fresh_start => {
                return Err(fault(chain, number, "it is a record of authority, and is withheld"));
            }
            class if all.covers(number) => erased.push(class),
            RecordClass::Read => {}
            _ => return Err(fault(chain, number, "it is withheld, and is neither a read nor erased")),
        }
    }
    Ok(erased)
}
