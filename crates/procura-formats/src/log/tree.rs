//! The tree, stored as tiles: every eighth level, in runs of 256 hashes. The levels between are computed.

use std::collections::{BTreeMap, BTreeSet};

use tlog_tiles::{Hash, HashReader, node_hash, split_stored_hash_index};

use super::{LogError, MAX_SIZE, ProofPath, TreeHead, leaf_hash, to_digest, to_tlog_hash};
use crate::{Digest, base64url};

const HEIGHT: u8 = 8;
/// The number of hashes in a full tile.
pub const TILE_WIDTH: u64 = 1 << HEIGHT;

/// Where a tile is in the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TileId {
    /// Level 0 has the leaves, level 1 the root of each full tile of leaves, and so on.
    pub level: u8,
    /// The tile's position on its level, counted from 0.
    pub number: u64,
}

/// Up to 256 neighbouring hashes of one level. A tile only ever grows, so one that was read late still serves an
/// earlier tree.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tile(Vec<Hash>);

/// The log's Merkle tree, with only those of its tiles that have been read.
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
    /// Reads what [`Self::text`] wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let bytes = base64url::decode(text)?;
        let (hashes, rest) = bytes.as_chunks();
        rest.is_empty().then(|| Self(hashes.iter().copied().map(Hash).collect()))
    }

    /// The hashes, joined and in base64url.
    pub fn text(&self) -> String {
        base64url::encode(self.0.iter().flat_map(|hash| hash.0).collect::<Vec<u8>>())
    }

    /// The tile's hashes, in order.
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

    /// The tree of `size` leaves, from these tiles. Hashes that were added after that size are dropped.
    pub fn new(size: u64, mut tiles: BTreeMap<TileId, Tile>) -> Self {
        let size = size.min(MAX_SIZE);
        tiles.iter_mut().for_each(|(id, tile)| tile.0.truncate(id.width(size)));
        Self { size, tiles }
    }

    /// The number of leaves.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The tiles that have been read or changed.
    pub fn tiles(&self) -> &BTreeMap<TileId, Tile> {
        &self.tiles
    }

    /// Adds the leaf whose content is `entry`.
    pub fn push(&mut self, entry: &Digest) {
        self.push_hash(leaf_hash(entry));
    }

    /// Adds a leaf by its hash.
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

    /// The tree's size and root.
    pub fn head(&self) -> Result<TreeHead, LogError> {
        let root = tlog_tiles::tree_hash(self.size, &TileReader(self)).map_err(|_| LogError::MissingTile)?;
        Ok(TreeHead { size: self.size, root: to_digest(root) })
    }

    /// Proves that the leaf at `index` is in the tree. The tiles for that leaf must have been read.
    pub fn prove_inclusion(&self, index: u64) -> Result<ProofPath, LogError> {
        path(tlog_tiles::prove_record(self.size, index, &TileReader(self)))
    }

    /// Proves that this tree begins with the tree of `earlier_size`. The tiles for that tree's last leaf must have been
    /// read.
    pub fn prove_extends(&self, earlier_size: u64) -> Result<ProofPath, LogError> {
        path(tlog_tiles::prove_tree(self.size, earlier_size, &TileReader(self)))
    }

    fn node(&self, height: u8, number: u64) -> Option<Hash> {
        let first = number << (height % HEIGHT);
        let count = 1_usize << (height % HEIGHT);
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

/// The root of the complete subtree that has these leaves.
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
