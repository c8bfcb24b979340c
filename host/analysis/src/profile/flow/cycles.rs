//! Shares each cycle count equally among the instructions that it covers.
//!
//! A count gives a *rate* of cycles per instruction, in fixed point, and each block sums the rates
//! of its executions. These sums are exact, so they do not depend on how the trace was divided.

use std::mem;

use coretrail_decode::{Block, BlockId, Edge, Graph, PathId, Traversal};

/// The number of bits after the binary point of a rate.
const FRACTION_BITS: u32 = 22;

/// A count that covers more instructions than this is not shared out. A trace unit emits one after
/// at most 4,095 cycles, so only damage gives such a count.
const MOST_INSTRUCTIONS: u64 = 1 << 18;

/// Returns the rate of `cycles` over `instructions`.
fn rate(cycles: u32, instructions: u64) -> u64 {
    match instructions {
        1..=MOST_INSTRUCTIONS => {
            ((u64::from(cycles) << FRACTION_BITS) + instructions / 2) / instructions
        }
        _ => 0,
    }
}

/// Turns the sum of a block's rates into its cycles, to the nearest one.
pub(super) fn cycles_of(block: &Block, rates: u64) -> u64 {
    let exact = u128::from(rates) * u128::from(block.instructions);
    ((exact + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS) as u64
}

#[derive(Clone, Copy, Default)]
struct PathShare {
    /// This is 0 until the path is first seen.
    instructions: u64,
    rates: u64,
}

/// The sums of rates under the IDs of one worker's graph.
#[derive(Default)]
pub(super) struct CycleShares {
    paths: Vec<PathShare>,
    blocks: Vec<u64>,
}

impl CycleShares {
    /// Moves the sums of paths to their blocks.
    pub fn flush_paths(&mut self, graph: &Graph) {
        self.blocks.resize(graph.block_count(), 0);
        for (path, share) in (0..).map(PathId).zip(self.paths.drain(..)) {
            for edge in graph.path(path) {
                let rates = &mut self.blocks[edge.block().index()];
                *rates = rates.saturating_add(share.rates);
            }
        }
    }

    /// Returns the sum of the rates of the block with this index.
    pub fn rate_of(&self, block: usize) -> u64 {
        self.blocks[block]
    }
}

/// What one source has run since its last cycle count.
pub(super) struct Untimed {
    paths: Vec<PathId>,
    blocks: Vec<BlockId>,
    instructions: u64,
    /// Whether the next count also covers flow of an earlier part.
    continues: bool,
    head: Option<(Covered, u32)>,
}

impl Untimed {
    pub fn new(continues: bool) -> Self {
        Self { paths: Vec::new(), blocks: Vec::new(), instructions: 0, continues, head: None }
    }

    pub fn add_edges(&mut self, graph: &Graph, edges: &[Edge]) {
        self.instructions += instructions(graph, edges);
        if self.instructions <= MOST_INSTRUCTIONS {
            self.blocks.extend(edges.iter().map(|edge| edge.block()));
        }
    }

    pub fn add_paths(&mut self, graph: &Graph, traversals: &[Traversal], shares: &mut CycleShares) {
        shares.paths.resize(graph.path_count(), PathShare::default());
        for traversal in traversals {
            let share = &mut shares.paths[traversal.path().index()];
            if share.instructions == 0 {
                share.instructions = instructions(graph, graph.path(traversal.path()));
            }
            self.instructions += share.instructions;
        }
        if self.instructions <= MOST_INSTRUCTIONS {
            self.paths.extend(traversals.iter().map(Traversal::path));
        }
    }

    /// Shares `cycles` among what has run, and starts again.
    pub fn end(&mut self, cycles: u32, graph: &Graph, shares: &mut CycleShares) {
        if mem::take(&mut self.continues) {
            self.head = Some((self.take(graph), cycles));
            return;
        }
        let rate = rate(cycles, mem::take(&mut self.instructions));
        shares.blocks.resize(graph.block_count(), 0);
        for path in self.paths.drain(..) {
            let rates = &mut shares.paths[path.index()].rates;
            *rates = rates.saturating_add(rate);
        }
        for block in self.blocks.drain(..) {
            let rates = &mut shares.blocks[block.index()];
            *rates = rates.saturating_add(rate);
        }
    }

    /// Ends the part, and returns what only its neighbours can complete.
    pub fn into_seam(mut self, graph: &Graph) -> Option<Box<CycleSeam>> {
        let tail = self.take(graph);
        (self.head.is_some() || tail.instructions > 0)
            .then(|| Box::new(CycleSeam { head: self.head, tail }))
    }

    fn take(&mut self, graph: &Graph) -> Covered {
        let in_paths = self.paths.drain(..).flat_map(|path| graph.path(path));
        let ids = in_paths.map(|edge| edge.block()).chain(self.blocks.drain(..));
        let instructions = mem::take(&mut self.instructions);
        let ids = ids.filter(|_| instructions <= MOST_INSTRUCTIONS);
        Covered { blocks: ids.map(|id| *graph.block(id)).collect(), instructions }
    }
}

fn instructions(graph: &Graph, edges: &[Edge]) -> u64 {
    edges.iter().map(|edge| u64::from(graph.block(edge.block()).instructions)).sum()
}

/// Executions of blocks that one cycle count covers.
#[derive(Default)]
pub(super) struct Covered {
    blocks: Vec<Block>,
    instructions: u64,
}

impl Covered {
    fn append(&mut self, mut other: Self) {
        self.instructions += other.instructions;
        if self.instructions <= MOST_INSTRUCTIONS {
            self.blocks.append(&mut other.blocks);
        }
    }
}

/// The flow at the two ends of a part, whose cycle counts also cover flow of its neighbours.
pub(super) struct CycleSeam {
    /// The flow up to the part's first count, and that count.
    head: Option<(Covered, u32)>,
    /// The flow after its last count.
    tail: Covered,
}

impl CycleSeam {
    /// Joins the part to the flow `before` it, and passes each block that gets a rate to `share`.
    pub fn join(self, before: &mut Covered, mut share: impl FnMut(Block, u64)) {
        if let Some((head, cycles)) = self.head {
            before.append(head);
            let Covered { blocks, instructions } = mem::take(before);
            blocks.into_iter().for_each(|block| share(block, rate(cycles, instructions)));
        }
        before.append(self.tail);
    }
}
