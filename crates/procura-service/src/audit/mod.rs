//! Checking the whole store against the bank's signed checkpoint, in constant memory, while nodes go on writing.

mod state;

use std::collections::BTreeMap;
use std::sync::Arc;

use procura_formats::Digest;
use procura_formats::log::{Checkpoint, MerkleTree, TILE_WIDTH, Tile, TileId, leaf_hash};
use procura_rules::record::{Chain, Event};
use procura_rules::retention::Erasure;
use procura_store::{PrunedRun, RecordInContext, Store};

use crate::error::StaffError;
use crate::records::{PAGE_SIZE, Records, TransparencyLog};

const TILES_KEPT: usize = 16;

/// What an audit has checked and found in order.
#[derive(Clone, Debug, Default)]
pub struct AuditSummary {
    /// How many records the checkpoint covers.
    pub logged: u64,
    /// How many records have come since the checkpoint.
    pub newer: u64,
    /// How many of all those have been erased.
    pub erased: u64,
    /// How many routine records have been pruned. They are not among the others.
    pub pruned: u64,
    /// How many chains there are.
    pub chains: u64,
}

/// The state of one pass over all records.
struct RecordAudit<'a> {
    store: &'a Store,
    size: u64,
    count: AuditSummary,
    tiles: BTreeMap<u64, Tile>,
    /// The erasure that was last needed. Erased records come in runs, so the next one is likely to need it too.
    erasure: Option<CachedErasure>,
}

/// An erasure, and where its own record is.
struct CachedErasure {
    chain: String,
    number: i64,
    erasure: Erasure,
}

fn damaged_record(chain: &str, number: i64, problem: &str) -> StaffError {
    StaffError::Damaged(format!("record {number} of {chain} {problem}"))
}

/// Checks the whole store: each chain, the log, and the rows that carry authority.
pub struct Auditor {
    pub(crate) store: Store,
    pub(crate) records: Arc<Records>,
    pub(crate) log: Arc<TransparencyLog>,
}

impl Auditor {
    /// Checks the store, and fails with the first thing that is wrong. `progress` is called with how many records are
    /// checked, and of how many.
    pub async fn audit(&self, progress: impl Fn(u64, u64)) -> Result<AuditSummary, StaffError> {
        let checkpoint = self.log.checkpoint().await?;
        let size = checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.head().size);
        let mut audit = RecordAudit {
            store: &self.store,
            size,
            count: AuditSummary::default(),
            tiles: BTreeMap::new(),
            erasure: None,
        };
        let mut after = i64::MIN;
        loop {
            let page = self.store.read().await?.records_in_write_order(after, PAGE_SIZE).await?;
            for placed in &page {
                audit.check_record(placed).await?;
            }
            progress(audit.count.logged + audit.count.pruned, size);
            let Some(last) = page.last() else { break };
            after = last.position;
        }
        audit.count.chains = self.audit_chains().await?;
        // A record that is pruned during the audit may be counted twice, and none is missed.
        let lost = size.saturating_sub(audit.count.logged.saturating_add(audit.count.pruned));
        if lost > 0 {
            return Err(StaffError::Damaged(format!(
                "{lost} of the log's {size} records are gone, from the end of their chains"
            )));
        }
        if let Some(checkpoint) = checkpoint {
            self.audit_tree(&checkpoint).await?;
        }
        Ok(audit.count)
    }

    /// Builds the tree again from its leaves, and compares every stored tile and the signed root with it.
    async fn audit_tree(&self, checkpoint: &Checkpoint) -> Result<(), StaffError> {
        let size = checkpoint.head().size;
        let mut tree = MerkleTree::default();
        let damaged = |id: TileId| {
            StaffError::Damaged(format!(
                "tile {} on level {} of the log is missing or changed",
                id.number, id.level
            ))
        };
        for number in 0..size.div_ceil(TILE_WIDTH) {
            let mut store = self.store.read().await?;
            let id = TileId { level: 0, number };
            let leaves = store.tile(id).await?.ok_or_else(|| damaged(id))?;
            (tree.size()..size).zip(leaves.hashes()).for_each(|(_, hash)| tree.push_hash(hash));
            for (id, tile) in tree.take_full_tiles().into_iter().filter(|(id, _)| id.level > 0) {
                store.tile(id).await?.filter(|stored| *stored == tile).ok_or_else(|| damaged(id))?;
            }
        }
        if tree.head().ok().as_ref() != Some(checkpoint.head()) {
            return Err(StaffError::Damaged(
                "the records do not add up to the signed checkpoint: some were rewritten, with their hashes"
                    .to_owned(),
            ));
        }
        let stored = self.store.read().await?.tree(size, &[]).await?;
        tree.tiles()
            .iter()
            .find(|(id, tile)| stored.tiles().get(id) != Some(tile))
            .map_or(Ok(()), |(id, _)| Err(damaged(*id)))
    }
}

impl RecordAudit<'_> {
    async fn check_record(&mut self, placed: &RecordInContext) -> Result<(), StaffError> {
        let RecordInContext { chain, record, .. } = placed;
        let number = record.number;
        let before = record.number.saturating_sub(1);
        let previous = if number == 1 { Some(Digest::ZERO) } else { placed.previous.or(record.previous) };
        let previous = previous.ok_or_else(|| damaged_record(chain, before, "is missing"))?;
        if !record.follows(chain, &previous) || placed.is_indexed_as_core != record.is_core() {
            return Err(damaged_record(chain, number, "has been changed"));
        }
        if let Some(run) = placed.pruned_before {
            self.is_pruned(placed, run)
                .await?
                .then_some(())
                .ok_or_else(|| damaged_record(chain, before, "is missing, and no pruning tells of that"))?;
            self.count.pruned = self.count.pruned.saturating_add(before.abs_diff(run.after));
        }
        match placed.leaf.filter(|leaf| *leaf < self.size) {
            Some(leaf) if self.leaf(leaf).await? == Some(leaf_hash(&record.hash)) => self.count.logged += 1,
            Some(leaf) => {
                return Err(damaged_record(
                    chain,
                    number,
                    &format!("is not the one that the log has at position {leaf}"),
                ));
            }
            None if placed.is_batched => self.count.newer += 1,
            None => return Err(damaged_record(chain, number, "is not in the log, and does not wait for it")),
        }
        if record.body.is_none() {
            self.is_erased(placed).await?.then_some(()).ok_or_else(|| {
                damaged_record(chain, number, "has lost its body, and no erasure tells of that")
            })?;
            self.count.erased += 1;
        }
        Ok(())
    }

    async fn leaf(&mut self, index: u64) -> Result<Option<Digest>, StaffError> {
        let number = index / TILE_WIDTH;
        if !self.tiles.contains_key(&number) {
            if self.tiles.len() >= TILES_KEPT {
                self.tiles.pop_first();
            }
            let tile = self.store.read().await?.tile(TileId { level: 0, number }).await?;
            self.tiles.insert(number, tile.unwrap_or_default());
        }
        Ok(self.tiles.get(&number).and_then(|tile| tile.leaf(index)))
    }

    /// Whether a recorded pruning accounts for the records that are missing before this one. That none of them was a core
    /// record is checked with the rest of the chain.
    async fn is_pruned(&self, placed: &RecordInContext, run: PrunedRun) -> Result<bool, StaffError> {
        let Some((by, chain)) = run.pruned_by.zip(Chain::try_from(placed.chain.clone()).ok()) else {
            return Ok(false);
        };
        let record = self.store.read().await?.records(&chain, by.saturating_sub(1), 1).await?.pop();
        let event = record.and_then(|record| Some(record.entry().ok()??.event));
        Ok(
            matches!(event, Some(Event::Pruned { through }) if through >= placed.record.number.saturating_sub(1)),
        )
    }

    /// Whether a recorded erasure accounts for this record's missing body. The erasure's own record is checked in its
    /// turn.
    async fn is_erased(&mut self, placed: &RecordInContext) -> Result<bool, StaffError> {
        let Some((by, chain)) = placed.erased_by.zip(Chain::try_from(placed.chain.clone()).ok()) else {
            return Ok(false);
        };
        if self.erasure.as_ref().is_none_or(|cached| cached.chain != placed.chain || cached.number != by) {
            let record = self.store.read().await?.records(&chain, by.saturating_sub(1), 1).await?.pop();
            let Some(Event::Erasure(erasure)) = record.and_then(|record| Some(record.entry().ok()??.event))
            else {
                return Ok(false);
            };
            self.erasure = Some(CachedErasure { chain: placed.chain.clone(), number: by, erasure });
        }
        Ok(self.erasure.as_ref().is_some_and(|cached| cached.erasure.covers(placed.record.number)))
    }
}
