//! The unit of decoded flow.

use std::fmt;

use super::BlockId;

/// One execution of a block, and whether its closing branch was taken.
///
/// Two consecutive edges ran one straight after the other, unless an event between them
/// [breaks the flow](crate::Event::breaks_flow). So the target of an indirect branch is the next edge's
/// block; where the flow breaks first, it is that event's [`stopped_at`](crate::Event::stopped_at).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Edge(pub(crate) u32);

impl Edge {
    /// The edge that leaves `block` by its branch, or by falling through.
    #[inline]
    pub fn new(block: BlockId, taken: bool) -> Self {
        Self(block.0 << 1 | u32::from(taken))
    }

    /// The inverse of [`Edge::index`].
    #[inline]
    pub fn from_index(index: usize) -> Self {
        Self(index as u32)
    }

    /// The block that ran.
    #[inline]
    pub fn block(self) -> BlockId {
        BlockId(self.0 >> 1)
    }

    /// Whether the branch was taken. False for a block that ends in no branch.
    #[inline]
    pub fn taken(self) -> bool {
        self.0 & 1 != 0
    }

    /// A dense index, below [`Graph::edge_count`](crate::Graph::edge_count): twice the block's index, plus one if taken.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Debug for Edge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Edge({}{})", self.block().0, if self.taken() { 'E' } else { 'N' })
    }
}
