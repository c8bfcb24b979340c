//! Counts pairs of blocks.

use coretrail_decode::{BlockId, Graph};
use rustc_hash::FxHashMap;

/// Most blocks have only one partner, so the first partner of each needs no hashing.
#[derive(Default)]
pub(super) struct PairCounts {
    /// The first partner of each block, and its count. A count of 0 says that there is none.
    first: Vec<(BlockId, u64)>,
    others: FxHashMap<(BlockId, BlockId), u64>,
}

impl PairCounts {
    /// Makes room for all the blocks of a graph.
    pub fn grow(&mut self, graph: &Graph) {
        self.first.resize(graph.block_count(), (BlockId(0), 0));
    }

    #[inline]
    pub fn add(&mut self, block: BlockId, partner: BlockId, times: u64) {
        let (first, count) = &mut self.first[block.index()];
        if *count == 0 || *first == partner {
            *first = partner;
            *count += times;
        } else {
            *self.others.entry((block, partner)).or_default() += times;
        }
    }

    /// Returns each block with one of its partners and their count.
    pub fn into_iter(self) -> impl Iterator<Item = (BlockId, BlockId, u64)> {
        let first = (0..).map(BlockId).zip(self.first).filter(|(_, (_, count))| *count > 0);
        let first = first.map(|(block, (partner, count))| (block, partner, count));
        first
            .chain(self.others.into_iter().map(|((block, partner), count)| (block, partner, count)))
    }
}
