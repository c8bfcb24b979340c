//! Counts how often each edge of a graph ran.

use coretrail_decode::{Edge, Graph};

/// Counts edges in a dense table. Emptying it takes time only for what was counted.
#[derive(Default)]
pub(super) struct EdgeCounts {
    counts: Vec<u64>,
    /// The edges whose count is not 0.
    counted: Vec<Edge>,
}

impl EdgeCounts {
    pub fn add(&mut self, graph: &Graph, edges: &[Edge]) {
        self.counts.resize(graph.edge_count(), 0);
        for &edge in edges {
            let count = &mut self.counts[edge.index()];
            if *count == 0 {
                self.counted.push(edge);
            }
            *count += 1;
        }
    }

    /// Returns every edge that ran with its count, and starts again from zero.
    pub fn drain(&mut self) -> impl Iterator<Item = (Edge, u64)> {
        let Self { counts, counted } = self;
        counted.drain(..).map(|edge| (edge, std::mem::take(&mut counts[edge.index()])))
    }
}
