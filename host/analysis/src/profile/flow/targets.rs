//! Counts where the indirect branches at the ends of paths lead.
//!
//! This is much less work than counting every run and branch, which is what [`super::paths`] does.

use std::mem;

use coretrail_decode::{BlockId, Graph, PathId, Traversal};

use super::sums::{Completed, NO_BLOCK, Standing, Sums};

/// The counts of up to this many branches and targets are kept at hand.
const RECENT: usize = 1 << 16;

/// A branch with its target, or the two ends of a path.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Pair(u64);

impl Pair {
    #[inline]
    fn new(from: BlockId, to: BlockId) -> Self {
        Self(u64::from(from.0) << 32 | u64::from(to.0))
    }

    /// The block that ends in an indirect branch, or [`NO_BLOCK`].
    #[inline]
    fn from(self) -> BlockId {
        BlockId((self.0 >> 32) as u32)
    }

    #[inline]
    fn to(self) -> BlockId {
        BlockId(self.0 as u32)
    }

    #[inline]
    fn slot(self) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        (self.0.wrapping_mul(GOLDEN_RATIO) >> (u64::BITS - RECENT.ilog2())) as usize
    }
}

#[derive(Default)]
pub(super) struct TargetTallies {
    /// For each path, its last block if that takes an indirect branch, and its first block.
    ends: Vec<Pair>,
    /// A count stays here until another one needs its slot. This is empty until it is needed.
    recent: Vec<(Pair, u64)>,
}

impl TargetTallies {
    /// Counts the branches that lead to some paths, and returns the standing after them.
    #[inline(never)]
    pub fn add(
        &mut self,
        standing: Standing,
        traversals: &[Traversal],
        sums: &mut Sums,
        graph: &Graph,
    ) -> Standing {
        let ends_of = |path| {
            let edges = graph.path(PathId(path as u32));
            let last = edges[edges.len() - 1];
            let is_indirect = last.taken() && graph.block(last.block()).is_indirect();
            Pair::new(if is_indirect { last.block() } else { NO_BLOCK }, edges[0].block())
        };
        self.ends.extend((self.ends.len()..graph.path_count()).map(ends_of));
        self.recent.resize(RECENT, (Pair(0), 0));
        sums.grow(graph);
        let (ends, recent) = (&self.ends[..], &mut self.recent[..RECENT]);
        let mut from = if standing.is_jumping() { standing.last } else { NO_BLOCK };
        for traversal in traversals {
            let path = ends[traversal.path().index()];
            // Counting a pair without a branch is faster than a test that is hard to predict.
            let pair = Pair::new(mem::replace(&mut from, path.from()), path.to());
            match &mut recent[pair.slot()] {
                (known, count) if *known == pair => *count += 1,
                slot => put_away(mem::replace(slot, (pair, 1)), sums),
            }
        }
        Standing { first: NO_BLOCK, last: from }
    }

    /// Moves all counts to the blocks, and forgets the paths.
    pub fn flush(&mut self, sums: &mut Sums) {
        self.ends.clear();
        self.recent.drain(..).for_each(|count| put_away(count, sums));
    }
}

#[inline(never)]
fn put_away((pair, count): (Pair, u64), sums: &mut Sums) {
    if pair.from() != NO_BLOCK && count > 0 {
        sums.complete(Completed::Branch { from: pair.from(), to: pair.to() }, count);
    }
}
