//! The counts of blocks, straight runs and taken branches, under the IDs of one worker's graph.

use coretrail_decode::{Block, BlockId, Edge, Graph, Target};
use rustc_hash::FxHashMap;

/// Where a source stands between two edges.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Standing {
    /// The first block of the open run, or [`NO_BLOCK`].
    pub first: BlockId,
    /// The last block of the open run. If there is no run, this is the block whose taken branch has
    /// not shown its target yet, or [`NO_BLOCK`].
    pub last: BlockId,
}

pub(super) const NO_BLOCK: BlockId = BlockId(u32::MAX);

/// Something that an edge completes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Completed {
    Run { first: BlockId, last: BlockId },
    Branch { from: BlockId, to: BlockId },
}

impl Standing {
    pub const IDLE: Self = Self { first: NO_BLOCK, last: NO_BLOCK };

    pub fn is_jumping(self) -> bool {
        self.first == NO_BLOCK && self.last != NO_BLOCK
    }

    #[inline]
    pub fn after(self, edge: Edge, graph: &Graph, mut complete: impl FnMut(Completed)) -> Self {
        let id = edge.block();
        let block = graph.block(id);
        let mut first = id;
        if self.is_jumping() {
            complete(Completed::Branch { from: self.last, to: id });
        } else if self != Self::IDLE {
            // A run outlives an interrupt if it carries on where it stopped.
            let last = graph.block(self.last);
            match last.image == block.image && last.end() == block.offset {
                true => first = self.first,
                false => complete(Completed::Run { first: self.first, last: self.last }),
            }
        }
        if edge.taken() && can_jump(block) {
            complete(Completed::Run { first, last: id });
            first = NO_BLOCK;
        }
        Self { first, last: id }
    }
}

/// A barrier has an atom too, but it is not a branch.
#[inline]
fn can_jump(block: &Block) -> bool {
    block.branch.is_some_and(|branch| branch.target != Target::Next)
}

/// All that is counted at one block. It lies together, because a large program's counts do not fit
/// in the cache.
#[derive(Clone, Copy)]
struct Tally {
    /// How often its branch was not taken, and how often it was.
    edges: [u64; 2],
    /// Most blocks end only one run and jump to only one target. These are the first block of that
    /// run, and that target, or [`NO_BLOCK`]. They ran as often as `counts` says.
    partners: [BlockId; 2],
    counts: [u64; 2],
    can_jump: bool,
}

#[derive(Default)]
pub(super) struct Sums {
    /// This is indexed by block.
    tallies: Vec<Tally>,
    /// The runs and branches for which their block's tally had no room.
    others: FxHashMap<Completed, u64>,
}

impl Sums {
    /// Makes room for all the blocks of a graph.
    pub fn grow(&mut self, graph: &Graph) {
        self.tallies.extend(graph.blocks()[self.tallies.len()..].iter().map(|block| Tally {
            edges: [0; 2],
            partners: [NO_BLOCK; 2],
            counts: [0; 2],
            can_jump: can_jump(block),
        }));
    }

    #[inline]
    pub fn add_edge(&mut self, edge: Edge, times: u64) {
        self.tallies[edge.block().index()].edges[usize::from(edge.taken())] += times;
    }

    #[inline]
    pub fn complete(&mut self, completed: Completed, times: u64) {
        let (block, kind, partner) = match completed {
            Completed::Run { first, last } => (last, 0, first),
            Completed::Branch { from, to } => (from, 1, to),
        };
        let Tally { partners, counts, .. } = &mut self.tallies[block.index()];
        if partners[kind] == partner || partners[kind] == NO_BLOCK {
            partners[kind] = partner;
            counts[kind] += times;
        } else {
            *self.others.entry(completed).or_default() += times;
        }
    }

    /// Counts any edges that follow a standing, and returns the standing after them.
    #[inline]
    pub fn add(&mut self, from: Standing, edges: &[Edge], times: u64, graph: &Graph) -> Standing {
        edges.iter().fold(from, |standing, &edge| {
            self.add_edge(edge, times);
            standing.after(edge, graph, |completed| self.complete(completed, times))
        })
    }

    /// Returns the edges of a path up to its first jump. What the rest adds does not depend on the
    /// standing before the path.
    pub fn head<'p>(&self, path: &'p [Edge]) -> &'p [Edge] {
        path.split_inclusive(|&edge| self.jumps(edge)).next().unwrap_or_default()
    }

    /// Counts the [head](Self::head) of a path `fresh` times as the start of a run, and the rest of
    /// it `total` times.
    pub fn add_path(&mut self, path: &[Edge], fresh: u64, total: u64) {
        let (mut times, mut first) = (fresh, path[0].block());
        for (index, &edge) in path.iter().enumerate() {
            self.add_edge(edge, times);
            if self.jumps(edge) {
                self.complete(Completed::Run { first, last: edge.block() }, times);
                let Some(next) = path.get(index + 1) else { return };
                (times, first) = (total, next.block());
                self.complete(Completed::Branch { from: edge.block(), to: first }, times);
            }
        }
    }

    /// Returns whether an edge ends a run.
    #[inline]
    pub fn jumps(&self, edge: Edge) -> bool {
        edge.taken() && self.tallies[edge.block().index()].can_jump
    }

    /// Returns how often a block's branch was not taken, and how often it was.
    pub fn edges_of(&self, block: BlockId) -> [u64; 2] {
        self.tallies[block.index()].edges
    }

    /// Lists the runs and branches that have a count.
    pub fn completed(&self) -> impl Iterator<Item = (Completed, u64)> {
        let usual = (0..).map(BlockId).zip(&self.tallies).flat_map(|(block, tally)| {
            let Tally { partners: [first, to], counts: [runs, branches], .. } = *tally;
            let run = Completed::Run { first, last: block };
            [(run, runs), (Completed::Branch { from: block, to }, branches)]
        });
        usual.chain(self.others.iter().map(|(&it, &count)| (it, count))).filter(|it| it.1 > 0)
    }
}
