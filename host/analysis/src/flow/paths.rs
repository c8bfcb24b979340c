//! Batches of paths, and the places of the timestamps and cycle counts among them.

use coretrail_decode::{Graph, PathId, TimeMark, TimedPaths, Traversal};

/// Paths that ran one after the other, and the times that the trace gave meanwhile.
#[derive(Clone, Copy)]
pub struct Paths<'a> {
    /// The paths.
    pub traversals: &'a [Traversal],
    /// The times, in their order. Each comes after the very first edge, and before the last.
    pub times: &'a [PathTime],
}

/// A timestamp or a cycle count, with its place among [`Paths`].
#[derive(Clone, Copy)]
pub struct PathTime {
    /// What the trace said.
    pub mark: TimeMark,
    /// How many instructions of the paths come before it.
    pub instructions: u32,
    traversal: u16,
    edges: u16,
}

impl PathTime {
    /// Returns the index of the traversal that has the next edge.
    #[inline]
    pub fn traversal(&self) -> usize {
        self.traversal.into()
    }

    /// Returns how many edges of that traversal come before the time.
    #[inline]
    pub fn edges(&self) -> usize {
        self.edges.into()
    }
}

#[derive(Clone, Copy, Default)]
struct Length {
    /// This is 0 until the path is first seen.
    instructions: u32,
    /// The index of its first edge in [`Ruler::before_edges`], plus 1. It is 0 until a time falls in it.
    first_edge: u32,
}

/// Finds the places of times, once for all the visitors of a worker.
#[derive(Default)]
pub(super) struct Ruler {
    /// This is indexed by path.
    lengths: Vec<Length>,
    /// For each edge, the instructions of its path that come before it.
    before_edges: Vec<u32>,
    times: Vec<PathTime>,
    /// For each traversal of the latest batch, the instructions of those before it.
    starts: Vec<u32>,
}

impl Ruler {
    /// Each loop is short, so that the processor overlaps its searches or its cache misses.
    #[inline]
    pub fn place<'a>(&'a mut self, graph: &Graph, paths: TimedPaths<'a>) -> Paths<'a> {
        let Self { lengths, before_edges, times, starts } = self;
        let traversals = paths.traversals;
        times.clear();
        // The decoder's batches and paths are far too short to overflow these fields.
        times.extend(paths.times().zip(paths.marks).map(|(place, &mark)| PathTime {
            mark,
            instructions: 0,
            traversal: place.traversal as u16,
            edges: place.edges as u16,
        }));
        let Some(last) = times.last() else { return Paths { traversals, times: &[] } };

        lengths.resize(graph.path_count(), Length::default());
        let (lengths, mut instructions) = (&mut lengths[..], 0);
        starts.resize(last.traversal() + 1, 0);
        for (traversal, start) in traversals.iter().zip(&mut *starts) {
            let length = &mut lengths[traversal.path().index()];
            if length.instructions == 0 {
                length.instructions = edge_lengths(graph, traversal.path()).sum();
            }
            *start = instructions;
            instructions += length.instructions;
        }
        for time in &mut *times {
            let path = traversals[time.traversal()].path();
            let first_edge = &mut lengths[path.index()].first_edge;
            if *first_edge == 0 {
                *first_edge = add_edges(before_edges, graph, path) + 1;
            }
            time.instructions =
                starts[time.traversal()] + before_edges[*first_edge as usize - 1 + time.edges()];
        }
        Paths { traversals, times }
    }
}

fn edge_lengths(graph: &Graph, path: PathId) -> impl Iterator<Item = u32> {
    graph.path(path).iter().map(|edge| graph.block(edge.block()).instructions)
}

/// Appends the instructions before each edge of a path, and returns the index of the first.
#[cold]
fn add_edges(before_edges: &mut Vec<u32>, graph: &Graph, path: PathId) -> u32 {
    let (first, mut instructions) = (before_edges.len(), 0);
    for length in edge_lengths(graph, path) {
        before_edges.push(instructions);
        instructions += length;
    }
    first as u32
}
