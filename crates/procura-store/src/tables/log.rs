//! The transparency log: the records that wait to enter it, the tiles of its Merkle tree, and its latest checkpoint.

use std::collections::BTreeMap;

use procura_formats::Digest;
use procura_formats::log::{Checkpoint, MerkleTree, Tile, TileId};
use procura_rules::record::Chain;

use crate::commit::MAX_BATCH_RECORDS;
use crate::db::sql::{Row, number, optional, query, text};
use crate::{Connection, Result, Store, StoreError};

/// Records that were committed together, and that enter the log together.
#[derive(Debug)]
pub struct LogBatch {
    id: i64,
    /// The records' hashes, in order.
    pub hashes: Vec<Digest>,
}

fn signed(number: u64) -> Result<i64> {
    number.try_into().map_err(StoreError::internal)
}

/// From the columns `place, first_leaf`, starting at `column`. `None` until the log has taken the record in.
pub(crate) fn leaf(row: &Row, column: usize) -> Result<Option<u64>> {
    let position = number(row, column)? % i64::from(MAX_BATCH_RECORDS);
    let first = optional(row, column + 1, number)?;
    Ok(first.map(|first| first.saturating_add(position).unsigned_abs()))
}

/// Parses a list of `position:hash`. A deleted or damaged row becomes a hash of zeros, so that its neighbours keep
/// their positions.
fn hashes(listed: &str) -> Vec<Digest> {
    let read = |item: &str| {
        let (position, hash) = item.split_once(':')?;
        Some((position.parse::<u8>().ok()?, hash.parse().unwrap_or(Digest::ZERO)))
    };
    let found: BTreeMap<u8, Digest> = listed.split(' ').filter_map(read).collect();
    let positions = found.keys().next_back().into_iter().flat_map(|last| 0..=*last);
    positions.map(|position| found.get(&position).copied().unwrap_or(Digest::ZERO)).collect()
}

impl Connection {
    /// The log's latest checkpoint, as a signed note. The caller must check its signature.
    pub async fn checkpoint(&mut self) -> Result<Option<String>> {
        Ok(self.texts(query("SELECT note FROM checkpoint")).await?.pop())
    }

    /// The oldest batches that the log has not taken in. One customer's batches are numbered under their lock, so the
    /// log has all of one customer's records in the order in which they happened.
    pub async fn unlogged_batches(&mut self, limit: u16) -> Result<Vec<LogBatch>> {
        // A row for each record would take ten times the memory.
        let sql = "SELECT id, (SELECT string_agg(CAST(place % 256 AS TEXT) || ':' || hash, ' ') FROM records \
                               WHERE place BETWEEN b.id * 256 AND b.id * 256 + 255) \
                   FROM batches b WHERE first_leaf IS NULL ORDER BY id LIMIT $1";
        let batch = |row: Row| {
            let listed = optional(&row, 1, text)?.unwrap_or_default();
            Ok(LogBatch { id: number(&row, 0)?, hashes: hashes(&listed) })
        };
        self.rows(query(sql).bind(i64::from(limit))).await?.into_iter().map(batch).collect()
    }

    /// One tile of the log's Merkle tree, or `None` if it is missing or unreadable.
    pub async fn tile(&mut self, id: TileId) -> Result<Option<Tile>> {
        let statement = query("SELECT hashes FROM tiles WHERE level = $1 AND number = $2");
        let stored = self.texts(statement.bind(i64::from(id.level)).bind(signed(id.number)?)).await?;
        Ok(stored.first().and_then(|text| Tile::parse(text)))
    }

    /// Enough of the tree of `size` for its root, and for proofs that end at these leaves.
    pub async fn tree(&mut self, size: u64, leaves: &[u64]) -> Result<MerkleTree> {
        let mut tiles = BTreeMap::new();
        for id in MerkleTree::tiles_for(size, leaves.iter().copied()) {
            tiles.extend(self.tile(id).await?.map(|tile| (id, tile)));
        }
        Ok(MerkleTree::new(size, tiles))
    }

    /// A record's position in the log, once it has one.
    pub async fn leaf(&mut self, chain: &Chain, number: i64) -> Result<Option<u64>> {
        let sql = "SELECT r.place, b.first_leaf FROM records r JOIN batches b ON b.id = r.place / 256 \
                   WHERE r.chain = $1 AND r.number = $2";
        let rows = self.rows(query(sql).bind(chain.to_string()).bind(number)).await?;
        rows.first().map_or(Ok(None), |row| leaf(row, 0))
    }
}

impl Store {
    /// Moves the log from `from` to `to`, whose `tree` has these batches at its end. False if another node moved it first.
    pub async fn extend_log(
        &self,
        from: Option<&Checkpoint>,
        batches: &[LogBatch],
        tree: &MerkleTree,
        to: &Checkpoint,
    ) -> Result<bool> {
        let mut tx = self.begin_on(None, Some(Digest::of_parts(&[b"procura log"]))).await?;
        if tx.checkpoint().await?.as_deref() != from.map(Checkpoint::note) {
            return Ok(false);
        }
        let mut first_leaves = Vec::new();
        let mut size = from.map_or(0, |from| from.head().size);
        for batch in batches {
            first_leaves.push(signed(size)?);
            size += batch.hashes.len() as u64;
        }
        let ids: Vec<_> = batches.iter().map(|batch| batch.id).collect();
        if tx.run(query(self.dialect.log_batches).bind(ids).bind(first_leaves)).await? != batches.len() as u64
        {
            return Ok(false);
        }
        for (id, tile) in tree.tiles() {
            let sql = "INSERT INTO tiles (level, number, hashes) VALUES ($1, $2, $3) \
                       ON CONFLICT (level, number) DO UPDATE SET hashes = excluded.hashes";
            tx.run(query(sql).bind(i64::from(id.level)).bind(signed(id.number)?).bind(tile.text())).await?;
        }
        let sql = "INSERT INTO checkpoint (id, note) VALUES (1, $1) ON CONFLICT (id) DO UPDATE SET note = excluded.note";
        tx.run(query(sql).bind(to.note())).await?;
        tx.commit().await.map(|()| true)
    }
}
