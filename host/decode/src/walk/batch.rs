//! Edges on their way to the sink.

use std::fmt;

use crate::Edge;

/// Small enough to stay in the first-level cache.
const FULL: usize = 1024;

/// The most edges that can be written between two checks for a full batch.
pub(crate) const ROOM: usize = 256;

#[derive(Clone)]
pub(crate) struct Batch {
    edges: Box<[Edge; FULL + ROOM]>,
    len: usize,
}

impl Batch {
    pub fn new() -> Self {
        Self { edges: Box::new([Edge(0); FULL + ROOM]), len: 0 }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len >= FULL
    }

    /// Space for at least [`ROOM`] more edges, unless the batch is full.
    #[inline]
    pub fn room(&mut self) -> &mut [Edge] {
        &mut self.edges[self.len..]
    }

    /// Adds `count` edges that were written to [`Self::room`].
    #[inline]
    pub fn advance(&mut self, count: usize) {
        self.len += count;
    }

    #[inline]
    pub fn take(&mut self) -> &[Edge] {
        &self.edges[..std::mem::take(&mut self.len)]
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.edges[..self.len].fmt(f)
    }
}
