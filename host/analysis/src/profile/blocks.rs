//! How often each block ran, and which way it left.

use coretrail_decode::{Block, Edge, Graph};
use rustc_hash::FxHashMap;

use super::Filter;
use crate::{
    Input,
    trace::{Health, Place, Progress, Visitor, walk_in_parallel},
};

/// Counts edges in a dense table, and empties it in time proportional to what was counted.
#[derive(Default)]
pub(super) struct EdgeCounts {
    counts: Vec<u64>,
    touched: Vec<Edge>,
}

impl EdgeCounts {
    #[inline]
    pub fn add(&mut self, graph: &Graph, edges: &[Edge]) {
        self.counts.resize(graph.edge_count(), 0);
        let counts = self.counts.as_mut_slice();
        for &edge in edges {
            let count = &mut counts[edge.index()];
            if *count == 0 {
                self.touched.push(edge);
            }
            *count += 1;
        }
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (Edge, u64)> {
        self.touched.drain(..).map(|edge| (edge, std::mem::take(&mut self.counts[edge.index()])))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockCount {
    pub block: Block,
    pub taken: u64,
    /// Includes the runs of a block that ends in no branch.
    pub not_taken: u64,
}

/// Every block that ran, by image and offset. Blocks may overlap.
pub struct BlockCounts {
    pub blocks: Vec<BlockCount>,
    pub health: Health,
}

struct Counter<'a> {
    input: &'a Input,
    filter: &'a Filter,
    counts: EdgeCounts,
}

impl Visitor for Counter<'_> {
    fn edges(&mut self, place: &Place, graph: &Graph, edges: &[Edge]) {
        if self.filter.admits(self.input, place.scope) {
            self.counts.add(graph, edges);
        }
    }
}

impl BlockCounts {
    pub fn of(input: &Input, filter: &Filter, jobs: usize, progress: Progress<'_>) -> Self {
        let start = || Counter { input, filter, counts: EdgeCounts::default() };
        let finish = |mut counter: Counter<'_>, graph: &Graph| {
            let named =
                |(edge, count): (Edge, u64)| (*graph.block(edge.block()), edge.taken(), count);
            counter.counts.drain().map(named).collect::<Vec<_>>()
        };
        let (parts, health) = walk_in_parallel(input, jobs, progress, start, finish);
        let mut merged = FxHashMap::default();
        for (block, taken, count) in parts.into_iter().flatten() {
            let sum = merged.entry(block).or_insert(BlockCount { block, taken: 0, not_taken: 0 });
            *if taken { &mut sum.taken } else { &mut sum.not_taken } += count;
        }
        let mut blocks: Vec<BlockCount> = merged.into_values().collect();
        blocks.sort_unstable_by_key(|BlockCount { block, .. }| {
            (block.image, block.offset, block.len, block.isa, block.branch.is_some())
        });
        Self { blocks, health }
    }
}
