//! Sequences of edges that the program takes again and again, each under one ID.

use super::{Edge, Graph};
use crate::Address;

/// Names a short sequence of edges of one [`Graph`], which ran one straight after the other.
///
/// A path lies in one region. Each of its edges ends in a branch, and only the last can be a taken
/// indirect branch. IDs are dense and start at 0. They stay valid until [`Graph::forget_paths`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathId(pub u32);

impl PathId {
    /// How many bits an ID can need.
    pub(crate) const BITS: u32 = 24;

    /// The ID as an index, below [`Graph::path_count`].
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One execution of a path.
#[derive(Clone, Copy, Debug)]
pub struct Traversal {
    /// The first instruction, packed.
    start: u64,
    path: PathId,
    /// The position of the first atom among the decoder's current elements.
    pub(crate) atom: u32,
}

impl Traversal {
    /// An execution of `path` that began at `address`.
    #[inline]
    pub fn new(path: PathId, address: Address) -> Self {
        Self::at_atom(path, address.0, 0)
    }

    #[inline]
    pub(crate) fn at_atom(path: PathId, start: u64, atom: u32) -> Self {
        Self { start, path, atom }
    }

    /// The path that ran.
    #[inline]
    pub fn path(&self) -> PathId {
        self.path
    }

    /// The address of its first instruction. The rest of the path lies in the same region.
    #[inline]
    pub fn address(&self) -> Address {
        Address(self.start & !1)
    }
}

/// About 70 MiB of paths and memo, and several times what GCC needs to compile a file.
const DEFAULT_LIMIT: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct Paths {
    edges: Vec<Edge>,
    /// Path `i` is `edges[bounds[i]..bounds[i + 1]]`.
    bounds: Vec<u32>,
    limit: usize,
    /// A sink has received IDs and may have kept them, so only the graph's owner may end them.
    pub are_held: bool,
    generation: u64,
}

impl Default for Paths {
    fn default() -> Self {
        Self {
            edges: Vec::new(),
            bounds: vec![0],
            limit: DEFAULT_LIMIT,
            are_held: false,
            generation: 0,
        }
    }
}

impl Paths {
    #[inline]
    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    #[inline]
    pub fn edges(&self, id: PathId) -> &[Edge] {
        &self.edges[self.bounds[id.index()] as usize..self.bounds[id.index() + 1] as usize]
    }
}

impl Graph {
    /// Makes the graph ask to [forget its paths](Self::has_many_paths) at another size than the
    /// default, which is 2^20 entries of its memo. A lower limit saves memory and costs time.
    #[must_use]
    pub fn with_path_limit(mut self, limit: usize) -> Self {
        self.paths.limit = limit;
        self
    }

    /// The edges of a path.
    ///
    /// # Panics
    ///
    /// If the ID is not from this graph, or has been forgotten.
    #[inline]
    pub fn path(&self, id: PathId) -> &[Edge] {
        self.paths.edges(id)
    }

    /// The number of paths.
    #[inline]
    pub fn path_count(&self) -> usize {
        self.paths.len()
    }

    /// Adds a path. Returns `None` if the graph already has 2^24 paths, or they have 2^32 edges.
    #[inline]
    pub(crate) fn add_path(&mut self, edges: &[Edge]) -> Option<PathId> {
        let paths = &mut self.paths;
        let id = paths.len();
        let end = u32::try_from(paths.edges.len() + edges.len()).ok()?;
        (id < 1 << PathId::BITS).then(|| {
            paths.edges.extend_from_slice(edges);
            paths.bounds.push(end);
            PathId(id as u32)
        })
    }

    /// Whether it is time for [`Self::forget_paths`]. A program can take any number of distinct
    /// paths, so they must not be kept for ever.
    pub fn has_many_paths(&self) -> bool {
        self.path_count().max(self.memo.len()) >= self.paths.limit
    }

    /// Ends all [`PathId`]s, and starts to number paths from 0 again.
    ///
    /// Decoders do this by themselves, unless a sink has [taken paths](crate::Sink::takes_paths).
    /// Then you must call it now and then, between two calls to a decoder.
    pub fn forget_paths(&mut self) {
        self.paths.edges.clear();
        self.paths.bounds.truncate(1);
        self.paths.generation += 1;
        self.memo = Default::default();
    }

    /// How often the graph has [forgotten its paths](Self::forget_paths).
    pub fn path_generation(&self) -> u64 {
        self.paths.generation
    }
}

/// Counts how often each path ran. Emptying it takes time only for the paths that were counted.
#[derive(Clone, Debug, Default)]
pub struct PathCounts {
    counts: Vec<u64>,
    /// The paths whose count is not 0.
    counted: Vec<PathId>,
}

impl PathCounts {
    /// Counts traversals of paths of `graph`.
    #[inline]
    pub fn add(&mut self, graph: &Graph, traversals: &[Traversal]) {
        self.add_all(graph.path_count(), traversals);
    }

    #[inline]
    pub(crate) fn add_all(&mut self, path_count: usize, traversals: &[Traversal]) {
        if self.counts.len() < path_count {
            self.counts.resize(path_count, 0);
        }
        let counts = self.counts.as_mut_slice();
        for traversal in traversals {
            let count = &mut counts[traversal.path.index()];
            if *count == 0 {
                self.counted.push(traversal.path);
            }
            *count += 1;
        }
    }

    /// Whether nothing has been counted.
    pub fn is_empty(&self) -> bool {
        self.counted.is_empty()
    }

    /// Calls `each` with every path that ran and its count, and starts again from zero.
    #[inline]
    pub fn drain(&mut self, mut each: impl FnMut(PathId, u64)) {
        for path in self.counted.drain(..) {
            each(path, std::mem::take(&mut self.counts[path.index()]));
        }
    }
}
