//! Counts how often each edge of a graph ran.

use coretrail_decode::{Edge, Graph, PathCounts, Traversal};

/// Counts edges and paths in dense tables. Emptying them takes time only for what was counted.
#[derive(Default)]
pub(super) struct EdgeCounts {
    paths: PathCounts,
    counts: Vec<u64>,
    /// The edges whose count is not 0.
    counted: Vec<Edge>,
}

impl EdgeCounts {
    pub fn add_edges(&mut self, graph: &Graph, edges: &[Edge]) {
        self.counts.resize(graph.edge_count(), 0);
        add(&mut self.counts, &mut self.counted, edges, 1);
    }

    pub fn add_paths(&mut self, graph: &Graph, traversals: &[Traversal]) {
        self.paths.add(graph, traversals);
    }

    /// Returns every edge that ran with its count, and starts again from zero.
    pub fn drain(&mut self, graph: &Graph) -> impl Iterator<Item = (Edge, u64)> {
        let Self { paths, counts, counted } = self;
        counts.resize(graph.edge_count(), 0);
        paths.drain(|path, times| add(counts, counted, graph.path(path), times));
        counted.drain(..).map(|edge| (edge, std::mem::take(&mut counts[edge.index()])))
    }
}

#[inline]
fn add(counts: &mut [u64], counted: &mut Vec<Edge>, edges: &[Edge], times: u64) {
    for &edge in edges {
        let count = &mut counts[edge.index()];
        if *count == 0 {
            counted.push(edge);
        }
        *count += times;
    }
}
