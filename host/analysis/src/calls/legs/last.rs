//! Keeps the last edges before each point at which a thread's flow may end.
//!
//! Most flow is followed by far more flow. So paths are only noted as they come, and the last few
//! are turned into edges when the flow is interrupted.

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

/// An edge that came on its own.
#[derive(Clone, Copy)]
struct LoneEdge {
    edge: Edge,
    bias: u64,
    /// How many paths had come before it, including those that have been dropped.
    paths_before: usize,
}

/// The latest flow of one source.
pub(super) struct RecentFlow {
    /// How many edges to keep.
    most: usize,
    pub source: Option<SourceId>,
    /// Each of these lists has at least its last `most` entries.
    paths: Vec<Traversal>,
    edges: Vec<LoneEdge>,
    /// How many paths have come in all.
    path_count: usize,
}

impl RecentFlow {
    pub fn new(most: usize) -> Self {
        Self { most, source: None, paths: Vec::new(), edges: Vec::new(), path_count: 0 }
    }

    pub fn add_edges(&mut self, edges: &[Edge], bias: u64) {
        let paths_before = self.path_count;
        shorten(&mut self.edges, self.most);
        self.edges.extend(edges.iter().map(|&edge| LoneEdge { edge, bias, paths_before }));
    }

    pub fn add_paths(&mut self, traversals: &[Traversal]) {
        shorten(&mut self.paths, self.most);
        self.paths.extend_from_slice(traversals);
        self.path_count += traversals.len();
    }

    /// Moves the last edges to `out`. `legs` is the number of legs so far.
    pub fn interrupt(&mut self, graph: &Graph, legs: usize, out: &mut Vec<LastEdge>) {
        let last_edge = |edge: Edge, bias: u64| {
            let block = *graph.block(edge.block());
            let address = Address(block.last().0.wrapping_add(bias));
            LastEdge { block, taken: edge.taken(), address, leg: legs - 1 }
        };
        let start = out.len();
        while out.len() < start + self.most {
            if let Some(lone) = self.edges.pop_if(|it| it.paths_before == self.path_count) {
                out.push(last_edge(lone.edge, lone.bias));
                continue;
            }
            let Some(traversal) = self.paths.pop() else { break };
            self.path_count -= 1;
            let edges = graph.path(traversal.path());
            let bias = traversal.address().0.wrapping_sub(graph.block(edges[0].block()).offset.0);
            out.extend(edges.iter().rev().map(|&edge| last_edge(edge, bias)));
        }
        out.truncate(start + self.most);
        out[start..].reverse();
        self.paths.clear();
        self.edges.clear();
    }
}

/// Drops all but the last `kept` entries, once there are far more.
fn shorten<T>(list: &mut Vec<T>, kept: usize) {
    if list.len() > 4 * kept {
        list.drain(..list.len() - kept);
    }
}
