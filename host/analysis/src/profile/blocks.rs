//! How often each edge of the graph ran.

use coretrail_decode::{Edge, Graph};

/// Counts edges in a dense table, and empties it in time proportional to what was counted.
#[derive(Default)]
pub(super) struct EdgeCounts {
    counts: Vec<u64>,
    touched: Vec<Edge>,
}

impl EdgeCounts {
    #[inline]
    pub fn add(&mut self, graph: &Graph, edges: &[Edge], times: u64) {
        self.counts.resize(graph.edge_count(), 0);
        let counts = self.counts.as_mut_slice();
        for &edge in edges {
            let count = &mut counts[edge.index()];
            if *count == 0 {
                self.touched.push(edge);
            }
            *count += times;
        }
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (Edge, u64)> {
        self.touched.drain(..).map(|edge| (edge, std::mem::take(&mut self.counts[edge.index()])))
    }
}
