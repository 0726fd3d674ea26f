//! How long each kind of record is kept, and which records may be erased once that time has passed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::date;
use jiff::tz::Offset;
use jiff::{Span, Timestamp, ToSpan};
use procura_formats::Digest;
use serde::Deserialize;

pub use crate::record::Erasure;
use crate::record::{Event, RecordClass, RecordEntry, RecordKind};
use crate::source::{Located, MistakeCollector};
use crate::{CustomerId, OperationId};

/// The `[retention]` table of the configuration: how long each class of record is kept.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RetentionPolicy {
    approvals: Located<RetentionPeriod>,
    identification: Located<RetentionPeriod>,
    calls: Located<RetentionPeriod>,
}

/// A length of time on the calendar, written `"5y"`, `"18mo"` or `"90d"`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
struct RetentionPeriod(Span);

impl TryFrom<String> for RetentionPeriod {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let period = text
            .parse()
            .map(Self)
            .map_err(|_| "this is not a length of time. Write it like \"5y\", \"18mo\" or \"90d\"")?;
        match period.days() {
            ..30 => Err(
                "no record may go in under 30 days. Write \"30d\" or more; months are \"mo\", since \"m\" is minutes",
            ),
            _ => Ok(period),
        }
    }
}

impl RetentionPeriod {
    /// When this period ends if it begins at `start`.
    fn end(self, start: Timestamp) -> Timestamp {
        Offset::UTC
            .to_timestamp(Offset::UTC.to_datetime(start).saturating_add(self.0))
            .unwrap_or(Timestamp::MAX)
    }

    /// The period in days, counted from the start of a February so that months are at their shortest.
    fn days(self) -> i64 {
        let start = date(2001, 2, 1);
        start.duration_until(start.saturating_add(self.0)).as_hours() / 24
    }
}

impl Default for RetentionPolicy {
    fn default() -> Self {
        let years = |count: i32| Located::new(RetentionPeriod(count.years()));
        Self { approvals: years(5), identification: years(5), calls: years(2) }
    }
}

impl RetentionPolicy {
    /// Reports a policy under which an identity proof would be erased before the approval that rests on it.
    pub fn review(&self, mistakes: &mut MistakeCollector<'_>) {
        if self.identification.days() < self.approvals.days() {
            let fix = "Keep `identification` for as long as `approvals`, or longer";
            mistakes.report(
                &self.identification,
                "an approval would outlast the identity proof that it rests on",
                fix,
            );
        }
    }

    /// The earliest time at which a record of this class, made at `at`, may be erased.
    pub fn keeps_until(&self, class: RecordClass, at: Timestamp) -> Timestamp {
        match class {
            RecordClass::Read | RecordClass::Call => self.calls.end(at),
            RecordClass::Operation | RecordClass::Authority => self.approvals.end(at),
            RecordClass::Identity => self.identification.end(at),
            RecordClass::Erasure => Timestamp::MAX,
        }
    }

    /// Whether a routine record may be deleted at `now`. `entry` is `None` if its body is erased already. The record of
    /// an earlier pruning may go at any time, since the one that replaces it covers all that it did.
    pub fn lets_prune(&self, entry: Option<&RecordEntry>, now: Timestamp) -> bool {
        entry.is_none_or(|entry| entry.event.kind() == RecordKind::Pruned || self.calls.end(entry.at) <= now)
    }
}

/// Records of one chain that are erased in one transaction, and the operations that are erased with them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ErasureBatch {
    /// The records' numbers in their chain.
    pub numbers: BTreeSet<i64>,
    /// The operations that the records are about.
    pub operations: BTreeSet<OperationId>,
    /// For records in the staff's chain, each record's number with a customer whom it is about.
    pub customers: Vec<(i64, CustomerId)>,
}

impl ErasureBatch {
    /// Takes out of the batch each record that is about one of the `held` customers, whose records must be
    /// kept.
    pub fn exclude_held(&mut self, held: &BTreeSet<CustomerId>) {
        for (number, _) in self.customers.iter().filter(|(_, customer)| held.contains(customer)) {
            self.numbers.remove(number);
        }
    }
}

/// Reads one chain's core records from its start, and works out which of them may be erased.
///
/// The record of an export or of a staff action is erased on its own. All the records of an operation are erased together, and those
/// of a mandate together with those of its payments, so that what is left is never misleading. Records of
/// authority, such as consents, are erased last, when no other record depends on them.
#[derive(Debug)]
pub struct RetentionScan<'p> {
    policy: &'p RetentionPolicy,
    now: Timestamp,
    /// The records of each operation, by its id. Planning merges a payment's group into its mandate's.
    groups: BTreeMap<OperationId, OperationGroup>,
    /// The id of each payment that was made under a mandate, with the id of that mandate.
    mandate_of: Vec<(OperationId, OperationId)>,
    identities: Vec<IdentityRecord>,
    /// The numbers of the records of authority.
    authority: BTreeSet<i64>,
    /// When the retention period of the last record of authority ends.
    authority_until: Timestamp,
    kept_calls: u64,
}

/// A record of an identity proof. It is kept until `until`, and for as long as a kept operation relied on the
/// proof.
#[derive(Debug)]
struct IdentityRecord {
    number: i64,
    proof: Digest,
    until: Timestamp,
}

/// The records of one operation, or of a mandate and its payments, which must be erased together.
#[derive(Debug, Default)]
struct OperationGroup {
    batch: ErasureBatch,
    /// The identity proofs that the operations relied on.
    proofs: BTreeSet<Digest>,
    /// When the retention period of the last of the records ends.
    until: Timestamp,
}

/// What a [`RetentionScan`] found can be erased, apart from the calls that it reported as it went.
#[derive(Debug)]
pub struct ErasurePlan {
    /// The records of operations and identity proofs that may be erased.
    pub batches: Vec<ErasureBatch>,
    /// The numbers of the records of authority, if nothing else would be left and their own retention period
    /// has passed.
    pub final_batch: Option<BTreeSet<i64>>,
    /// How many records must stay, besides those of authority.
    pub kept: u64,
    /// How many records of authority the chain has.
    pub authority_count: u64,
}

impl<'p> RetentionScan<'p> {
    /// Starts a scan that judges each record as of `now`. The chain still has `routine_records` that must be kept.
    pub fn new(policy: &'p RetentionPolicy, routine_records: u64, now: Timestamp) -> Self {
        Self {
            policy,
            now,
            groups: BTreeMap::new(),
            mandate_of: Vec::new(),
            identities: Vec::new(),
            authority: BTreeSet::new(),
            authority_until: Timestamp::MIN,
            kept_calls: routine_records,
        }
    }

    /// Takes in the next record that has not been erased. Returns true if it is a call whose retention period
    /// has passed, which the caller may erase at once.
    pub fn add_record(&mut self, number: i64, entry: &RecordEntry) -> bool {
        let class = entry.event.kind().class();
        let is_lasting = matches!(&entry.event, Event::Staff(action) if action.is_lasting());
        let until =
            self.policy.keeps_until(if is_lasting { RecordClass::Authority } else { class }, entry.at);
        match (class, &entry.event, entry.event.operation()) {
            (RecordClass::Read | RecordClass::Call, ..) if until <= self.now => return true,
            (RecordClass::Read | RecordClass::Call, ..) => self.kept_calls += 1,
            (RecordClass::Authority, ..) => {
                self.authority.insert(number);
                self.authority_until = self.authority_until.max(until);
            }
            (_, Event::Proof { proof, .. } | Event::Identification { proof, .. }, _) => {
                self.identities.push(IdentityRecord { number, proof: proof.id, until })
            }
            (_, event, Some(id)) => {
                let group = self.groups.entry(id.clone()).or_default();
                group.batch.numbers.insert(number);
                group.until = group.until.max(until);
                match event {
                    Event::Attempt { proof, .. } => group.proofs.extend(proof),
                    Event::Mandated { mandate, .. } => self.mandate_of.push((id.clone(), mandate.clone())),
                    _ => {}
                }
                group.batch.operations.insert(id);
            }
            (_, _, None) => {}
        }
        false
    }

    /// Finishes the scan. `open` are the operations that may still change, which are kept. `ended` is when
    /// the chain's authority, such as its grant, ended or will end.
    pub fn plan(mut self, open: &BTreeSet<OperationId>, ended: Timestamp) -> ErasurePlan {
        for (payment, mandate) in self.mandate_of {
            if let Some(OperationGroup { batch, proofs, until }) = self.groups.remove(&payment) {
                let group = self.groups.entry(mandate).or_default();
                group.batch.numbers.extend(batch.numbers);
                group.batch.operations.extend(batch.operations);
                group.proofs.extend(proofs);
                group.until = group.until.max(until);
            }
        }
        let (expired, kept_groups): (Vec<_>, Vec<_>) = self
            .groups
            .into_values()
            .partition(|group| group.until <= self.now && group.batch.operations.is_disjoint(open));
        let needed: BTreeSet<&Digest> = kept_groups.iter().flat_map(|group| &group.proofs).collect();
        let (expired_identities, kept_identities): (Vec<_>, Vec<_>) = self
            .identities
            .iter()
            .partition(|record| record.until <= self.now && !needed.contains(&record.proof));
        let identities = ErasureBatch {
            numbers: expired_identities.into_iter().map(|record: &IdentityRecord| record.number).collect(),
            ..ErasureBatch::default()
        };

        let kept = self.kept_calls
            + (kept_identities.len()
                + kept_groups.iter().map(|group| group.batch.numbers.len()).sum::<usize>())
                as u64;
        let is_over = kept == 0
            && self.authority_until.max(self.policy.keeps_until(RecordClass::Authority, ended)) <= self.now;
        ErasurePlan {
            batches: expired
                .into_iter()
                .map(|group| group.batch)
                .chain([identities])
                .filter(|batch| !batch.numbers.is_empty())
                .collect(),
            kept,
            authority_count: self.authority.len() as u64,
            final_batch: is_over.then_some(self.authority),
        }
    }
}
