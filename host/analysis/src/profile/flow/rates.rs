//! Sums the [rates](super::readings) of blocks, under the IDs of one worker's graph.
//!
//! Rates are summed by path. Where a reading falls inside a path, the whole path gets the rate from
//! before it, and the edges after it get the difference. A difference can be negative, so all sums wrap.

use coretrail_decode::{BlockId, Graph, PathId};

use crate::flow::{PathTime, Paths};

#[derive(Clone, Copy, Default)]
struct PathRates {
    /// This is 0 until the path is first seen.
    instructions: u32,
    /// The index of its first edge in [`RateSums::edges`], plus 1. It is 0 until a reading falls in it.
    edges: u32,
    sum: u64,
}

#[derive(Default)]
pub(super) struct RateSums {
    paths: Vec<PathRates>,
    /// For each edge, what it and the later edges of its path get in addition to the path's sum.
    edges: Vec<u64>,
    blocks: Vec<u64>,
    /// For each of some traversals, by how much the rate changes within it. This is only room to work in.
    differences: Vec<u64>,
}

impl RateSums {
    /// Makes room for all the blocks and paths of a graph.
    pub fn grow(&mut self, graph: &Graph) {
        self.blocks.resize(graph.block_count(), 0);
        self.paths.resize(graph.path_count(), PathRates::default());
    }

    /// Returns the number of instructions of a path.
    #[inline]
    pub fn instructions(&mut self, graph: &Graph, path: PathId) -> u32 {
        let known = &mut self.paths[path.index()].instructions;
        if *known == 0 {
            *known = graph.path(path).iter().map(|it| graph.block(it.block()).instructions).sum();
        }
        *known
    }

    #[inline]
    pub fn add_to_path(&mut self, path: PathId, rate: u64) {
        let sum = &mut self.paths[path.index()].sum;
        *sum = sum.wrapping_add(rate);
    }

    #[inline]
    pub fn add_to_block(&mut self, block: BlockId, rate: u64) {
        let sum = &mut self.blocks[block.index()];
        *sum = sum.wrapping_add(rate);
    }

    /// Adds rates to the flow from the first of the times to the last. `rate` gets each later time, with
    /// the number of instructions since the reading before. It returns `None` if the time is no reading.
    ///
    /// A reading comes every few paths, too irregularly to predict. So no loop here branches on them.
    pub fn add_between(
        &mut self,
        graph: &Graph,
        Paths { traversals, times }: Paths<'_>,
        mut rate: impl FnMut(&PathTime, u64) -> Option<u64>,
    ) {
        self.differences.clear();
        self.differences.resize(traversals.len(), 0);
        let mut current = 0;
        let mut change = |at: &PathTime, to: u64| {
            let difference = to.wrapping_sub(std::mem::replace(&mut current, to));
            let edge = self.first_edge(graph, traversals[at.traversal()].path()) + at.edges();
            for sum in [&mut self.edges[edge], &mut self.differences[at.traversal()]] {
                *sum = sum.wrapping_add(difference);
            }
        };
        let mut start = &times[0];
        for end in &times[1..] {
            if let Some(rate) = rate(end, (end.instructions - start.instructions).into()) {
                change(std::mem::replace(&mut start, end), rate);
            }
        }
        change(start, 0);

        let paths = &mut self.paths[..];
        for (traversal, &difference) in traversals.iter().zip(&self.differences) {
            let sum = &mut paths[traversal.path().index()].sum;
            *sum = sum.wrapping_add(current);
            current = current.wrapping_add(difference);
        }
    }

    /// Returns the index of a path's first edge in [`Self::edges`].
    #[inline]
    fn first_edge(&mut self, graph: &Graph, path: PathId) -> usize {
        let first = &mut self.paths[path.index()].edges;
        if *first == 0 {
            *first = self.edges.len() as u32 + 1;
            self.edges.resize(self.edges.len() + graph.path(path).len(), 0);
        }
        *first as usize - 1
    }

    /// Moves the sums of paths to their blocks, and forgets the paths.
    pub fn flush_paths(&mut self, graph: &Graph) {
        self.blocks.resize(graph.block_count(), 0);
        for (path, PathRates { edges, mut sum, .. }) in (0..).map(PathId).zip(self.paths.drain(..))
        {
            let own = edges.checked_sub(1).map_or(&[][..], |first| &self.edges[first as usize..]);
            for (index, edge) in graph.path(path).iter().enumerate() {
                sum = sum.wrapping_add(own.get(index).copied().unwrap_or(0));
                let block = &mut self.blocks[edge.block().index()];
                *block = block.wrapping_add(sum);
            }
        }
        self.edges.clear();
    }

    /// Returns the sum of the rates of a block.
    pub fn rate_of(&self, block: BlockId) -> u64 {
        self.blocks[block.index()]
    }
}
