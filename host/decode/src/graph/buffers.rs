//! Working space for whichever decoder uses a graph.
//!
//! It lies in the graph so that a decoder stays small enough to make and to clone often. Between two
//! calls to a decoder it holds no flow.

use super::keys::Keys;
use super::memo::Key;
use super::{Edge, PathCounts, PathId, Traversal};
use crate::packet::{ADDRESS_SLOTS, Elements};

#[derive(Debug, Default)]
pub(crate) struct Buffers {
    /// Edges on their way to the sink.
    pub edges: Vec<Edge>,
    /// Paths that a sink which only counts has not been told of yet.
    pub counts: PathCounts,
    /// Made when the fast path first runs.
    pub fast: Option<Box<FastBuffers>>,
}

#[derive(Debug)]
pub(crate) struct FastBuffers {
    pub elements: Elements,
    pub keys: Keys,
    pub first_keys: FirstKeys,
    pub traversals: Traversals,
}

impl FastBuffers {
    #[cold]
    pub fn new() -> Box<Self> {
        let traversals = Traversals { list: [Traversal::at_atom(PathId(0), 0, 0); BATCH], len: 0 };
        let first_keys = FirstKeys { list: [Key::UNUSABLE; ADDRESS_SLOTS], end: 0 };
        Box::new(Self { elements: Elements::new(), keys: Keys::new(), first_keys, traversals })
    }
}

/// For each address of the [`Elements`], the key for it and all atoms up to the next address.
#[derive(Debug)]
pub(crate) struct FirstKeys {
    pub list: [Key; ADDRESS_SLOTS],
    /// The keys from here on have not been made yet.
    pub end: usize,
}

/// Traversals are delivered once there are this many.
const BATCH: usize = 256;

/// Paths on their way to the sink.
#[derive(Debug)]
pub(crate) struct Traversals {
    pub list: [Traversal; BATCH],
    pub len: usize,
}
