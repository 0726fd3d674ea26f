//! One chain: that it is whole, that the log has it, and that nothing is left out of it that may not be.

use std::fmt::Display;

use jiff::Timestamp;
use procura_formats::log::{Checkpoint, Inclusion};
use procura_rules::record::{Chain, Class, Entry, Event, Head, Kind, Record};
use procura_rules::retention::Erasure;

use super::Reader;
use crate::Fault;
use crate::manifest::{self, Manifest};

pub(crate) struct SoundChain {
    pub(crate) chain: Chain,
    pub(crate) length: i64,
    pub(crate) made_at: Timestamp,
    pub(crate) shown: Vec<Shown>,
    /// How many records have no body: reads that were kept back, and whatever was erased.
    pub(crate) withheld: usize,
    pub(crate) erased: usize,
}

/// A record with its body.
pub(crate) struct Shown {
    pub(crate) number: i64,
    pub(crate) entry: Entry,
    /// Its position in the log, where the package proves one.
    pub(crate) leaf: Option<u64>,
}

fn fault(chain: &Chain, number: i64, problem: impl Display) -> Fault {
    Fault::new(&manifest::records_name(chain), format!("record {number}: {problem}"))
}

impl SoundChain {
    pub(super) fn read(
        chain: Chain,
        manifest: &Manifest,
        checkpoint: &Checkpoint,
        reader: &mut Reader<'_>,
    ) -> Result<Self, Fault> {
        let (id, mut head) = (chain.to_string(), Head::EMPTY);
        let (mut shown, mut absent) = (Vec::<Shown>::new(), Vec::new());
        for line in reader.text(&manifest::records_name(&chain))?.lines() {
            let number = head.length + 1;
            let fault = |problem: &dyn Display| fault(&chain, number, problem);
            let record: Record = serde_json::from_str(line).map_err(|error| fault(&error))?;
            head = head.follow(&id, &record).ok_or_else(|| fault(&"it was changed, removed or moved"))?;
            let kind = Kind::parse(&record.kind).ok_or_else(|| fault(&"its kind is unknown"))?;
            let Some(entry) = record.entry().map_err(|error| fault(&error))? else {
                absent.push((number, kind));
                continue;
            };
            if entry.event.kind() != kind
                || entry.chain() != chain
                || entry.actors.customer() != Some(&manifest.customer)
            {
                return Err(fault(&"it is of another kind, chain or customer than it says"));
            }
            let mut leaf = None;
            if manifest::needs_inclusion(kind) || is_export(&entry, manifest) {
                let name = manifest::inclusion_name(&chain, number);
                let proven = Inclusion::verify(reader.text(&name)?, &record.hash, checkpoint);
                leaf = Some(proven.map_err(|error| Fault::new(&name, error))?);
            }
            shown.push(Shown { number, entry, leaf });
        }
        // Whatever happened before the export is before its record, so a chain that ends there hides nothing.
        let last = shown.last().filter(|last| last.number == head.length && is_export(&last.entry, manifest));
        let made_at = last
            .ok_or_else(|| {
                fault(&chain, head.length + 1, "the chain is cut short: it does not end with this export")
            })?
            .entry
            .at;
        let erased = count_erased(&chain, &shown, &absent)?;
        Ok(Self { chain, length: head.length, made_at, shown, withheld: absent.len() - erased, erased })
    }

    pub(super) fn fault(&self, at: &Shown, problem: impl Display) -> Fault {
        fault(&self.chain, at.number, problem)
    }
}

fn is_export(entry: &Entry, manifest: &Manifest) -> bool {
    matches!(&entry.event, Event::Export(export) if *export == manifest.export)
}

/// Only a read may simply be withheld. Any other body is there, or a later record tells of its erasure. A record
/// of authority goes only with everything before it.
fn count_erased(chain: &Chain, shown: &[Shown], absent: &[(i64, Kind)]) -> Result<usize, Fault> {
    let erasures = shown.iter().filter_map(|shown| {
        if let Event::Erasure(erasure) = &shown.entry.event { Some((shown.number, erasure)) } else { None }
    });
    let mut runs: Vec<(i64, i64)> = erasures
        .clone()
        .flat_map(|(at, erasure)| erasure.runs.iter().copied().filter(move |(_, last)| *last < at))
        .collect();
    runs.sort_unstable();
    // Two erasures that ran at once may overlap.
    runs.dedup_by(|next, run| (next.0 <= run.1).then(|| run.1 = run.1.max(next.1)).is_some());
    let all = Erasure { runs, everything: false };
    let first_kept =
        shown.iter().find(|shown| shown.entry.event.kind() != Kind::Erasure).map_or(0, |shown| shown.number);
    let fresh_start =
        erasures.filter(|(at, erasure)| erasure.everything && *at < first_kept).map(|(at, _)| at).max();

    let mut erased = 0;
    for &(number, kind) in absent {
        match kind.class() {
            Class::Authority if fresh_start.is_none_or(|start| number > start) => {
                return Err(fault(chain, number, "it is a record of authority, and is withheld"));
            }
            _ if all.covers(number) => erased += 1,
            Class::Read => {}
            _ => return Err(fault(chain, number, "it is withheld, and is neither a read nor erased")),
        }
    }
    Ok(erased)
}
