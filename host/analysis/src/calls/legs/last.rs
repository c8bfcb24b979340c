//! Keeps the last edges before each point at which a thread's flow may end.
//!
//! Most flow is followed by far more flow. So paths are only noted as they come, and the last few
//! are turned into edges when the flow is interrupted.

use std::slice;

use coretrail_decode::{Address, Block, Edge, Graph, Traversal};
use coretrail_input::model::SourceId;

/// An edge shortly before an interruption.
#[derive(Clone, Copy)]
pub(crate) struct LastEdge {
    pub block: Block,
    pub taken: bool,
    /// The address of the block's last instruction.
    pub address: Address,
    /// The index of the last leg before the interruption.
    pub(super) leg: usize,
}

#[derive(Clone, Copy)]
enum Flow {
    Path(Traversal),
    Edge { edge: Edge, bias: u64 },
}

/// The latest flow of one source.
pub(super) struct RecentFlow {
    /// How many edges to keep.
    most: usize,
    pub source: Option<SourceId>,
    list: Vec<Flow>,
}

impl RecentFlow {
    pub fn new(most: usize) -> Self {
        Self { most, source: None, list: Vec::new() }
    }

    pub fn add_edges(&mut self, edges: &[Edge], bias: u64) {
        self.add(edges.iter().map(|&edge| Flow::Edge { edge, bias }));
    }

    pub fn add_paths(&mut self, traversals: &[Traversal]) {
        self.add(traversals.iter().copied().map(Flow::Path));
    }

    fn add(&mut self, more: impl Iterator<Item = Flow>) {
        if self.list.len() > 8 * self.most {
            self.list.drain(..self.list.len() - self.most);
        }
        self.list.extend(more);
    }

    /// Moves the last edges to `out`. `legs` is the number of legs so far.
    pub fn interrupt(&mut self, graph: &Graph, legs: usize, out: &mut Vec<LastEdge>) {
        let newest_first = self.list.iter().rev().flat_map(|flow| {
            let (edges, bias) = match flow {
                Flow::Edge { edge, bias } => (slice::from_ref(edge), *bias),
                Flow::Path(traversal) => {
                    let edges = graph.path(traversal.path());
                    let first = graph.block(edges[0].block());
                    (edges, traversal.address().0.wrapping_sub(first.offset.0))
                }
            };
            edges.iter().rev().map(move |edge| {
                let block = *graph.block(edge.block());
                let address = Address(block.last().0.wrapping_add(bias));
                LastEdge { block, taken: edge.taken(), address, leg: legs - 1 }
            })
        });
        let start = out.len();
        out.extend(newest_first.take(self.most));
        out[start..].reverse();
        self.list.clear();
    }
}
