//! The tree, stored as tiles: every eighth level, in runs of 256 hashes. The levels between are computed.

use std::collections::{BTreeMap, BTreeSet};

use tlog_tiles::{Hash, HashReader, node_hash, split_stored_hash_index};

use super::{LogError, MAX_SIZE, ProofPath, TreeHead, leaf_hash, to_digest, to_tlog_hash};
use crate::{Digest, base64url};

const HEIGHT: u8 = 8;
pub const TILE_WIDTH: u64 = 1 << HEIGHT;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TileId {
    /// 0 has the leaves, 1 the root of each full tile of leaves, and so on.
    pub level: u8,
    pub number: u64,
}

/// A tile only ever grows, so one that was read late still serves an earlier tree.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tile(Vec<Hash>);

/// As much of a tree as has been read.
#[derive(Clone, Debug, Default)]
pub struct MerkleTree {
    size: u64,
    tiles: BTreeMap<TileId, Tile>,
}

impl TileId {
    /// How many of its hashes a tree of `size` has.
    fn width(self, size: u64) -> usize {
        let on_level = size.checked_shr(u32::from(self.level) * u32::from(HEIGHT)).unwrap_or(0);
        let width = on_level.saturating_sub(self.number.saturating_mul(TILE_WIDTH)).min(TILE_WIDTH);
        usize::try_from(width).unwrap_or(0)
    }

    fn above(leaf: u64) -> impl Iterator<Item = Self> {
        (0..7).map(move |level| Self { level, number: leaf >> (HEIGHT * (level + 1)) })
    }
}

impl Tile {
    pub fn parse(text: &str) -> Option<Self> {
        let bytes = base64url::decode(text)?;
        let (hashes, rest) = bytes.as_chunks();
        rest.is_empty().then(|| Self(hashes.iter().copied().map(Hash).collect()))
    }

    pub fn text(&self) -> String {
        base64url::encode(self.0.iter().flat_map(|hash| hash.0).collect::<Vec<u8>>())
    }

    pub fn hashes(&self) -> impl Iterator<Item = Digest> {
        self.0.iter().copied().map(to_digest)
    }

    /// In a tile of leaves, the one at this position in the log.
    pub fn leaf(&self, index: u64) -> Option<Digest> {
        self.0.get(usize::try_from(index % TILE_WIDTH).ok()?).copied().map(to_digest)
    }
}

impl MerkleTree {
    /// The tiles that a tree of `size` needs for its root, to grow, and for a proof that ends at any of `leaves`.
    pub fn tiles_for(size: u64, leaves: impl IntoIterator<Item = u64>) -> BTreeSet<TileId> {
        leaves.into_iter().chain([size]).flat_map(TileId::above).filter(|id| id.width(size) > 0).collect()
    }

    pub fn new(size: u64, mut tiles: BTreeMap<TileId, Tile>) -> Self {
        let size = size.min(MAX_SIZE);
        tiles.iter_mut().for_each(|(id, tile)| tile.0.truncate(id.width(size)));
        Self { size, tiles }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn tiles(&self) -> &BTreeMap<TileId, Tile> {
        &self.tiles
    }

    /// Adds the leaf whose content is `entry`.
    pub fn push(&mut self, entry: &Digest) {
        self.push_hash(leaf_hash(entry));
    }

    pub fn push_hash(&mut self, leaf_hash: Digest) {
        let mut hash = to_tlog_hash(leaf_hash);
        for id in TileId::above(self.size) {
            let Tile(hashes) = self.tiles.entry(id).or_default();
            hashes.push(hash);
            match root_of(hashes.get(..1 << HEIGHT).unwrap_or_default()) {
                Some(root) => hash = root,
                None => break,
            }
        }
        self.size += 1;
    }

    /// Hands over the full tiles, which neither the root nor a later leaf needs.
    pub fn take_full_tiles(&mut self) -> Vec<(TileId, Tile)> {
        self.tiles.extract_if(.., |_, tile| tile.0.len() == 1 << HEIGHT).collect()
    }

    pub fn head(&self) -> Result<TreeHead, LogError> {
        let root = tlog_tiles::tree_hash(self.size, &TileReader(self)).map_err(|_| LogError::MissingTile)?;
        Ok(TreeHead { size: self.size, root: to_digest(root) })
    }

    pub fn prove_inclusion(&self, index: u64) -> Result<ProofPath, LogError> {
        path(tlog_tiles::prove_record(self.size, index, &TileReader(self)))
    }

    /// It needs the tiles for the last leaf of the earlier tree.
    pub fn prove_extends(&self, earlier_size: u64) -> Result<ProofPath, LogError> {
        path(tlog_tiles::prove_tree(self.size, earlier_size, &TileReader(self)))
    }

    fn node(&self, height: u8, number: u64) -> Option<Hash> {
        let (first, count) = (number << (height % HEIGHT), 1_usize << (height % HEIGHT));
        let tile = self.tiles.get(&TileId { level: height / HEIGHT, number: first / TILE_WIDTH })?;
        root_of(tile.0.get(usize::try_from(first % TILE_WIDTH).ok()?..)?.get(..count)?)
    }
}

struct TileReader<'a>(&'a MerkleTree);

impl HashReader for TileReader<'_> {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        let nodes = indexes.iter().map(|index| split_stored_hash_index(*index));
        nodes
            .map(|(height, number)| self.0.node(height, number).ok_or(tlog_tiles::Error::InvalidTile))
            .collect()
    }
}

/// Of a complete subtree.
fn root_of(hashes: &[Hash]) -> Option<Hash> {
    if hashes.len() < 2 {
        return hashes.first().copied();
    }
    let (left, right) = hashes.split_at(hashes.len() / 2);
    Some(node_hash(root_of(left)?, root_of(right)?))
}

fn path(proof: Result<Vec<Hash>, tlog_tiles::Error>) -> Result<ProofPath, LogError> {
    Ok(ProofPath(proof.map_err(|_| LogError::MissingTile)?.into_iter().map(to_digest).collect()))
}
