//! The blocks of the traced code, built as the trace reaches them.

mod block;

pub use block::{Block, BlockId, Branch, BranchKind, Target};

/// The blocks that have run, and the links between them.
///
/// Blocks belong to images and not to addresses, so one graph serves all the decoders of a thread,
/// whatever their configurations and address spaces. It only grows: IDs stay valid.
#[derive(Debug, Default)]
pub struct Graph {
    blocks: Vec<Block>,
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// The block with this ID.
    ///
    /// # Panics
    ///
    /// If the ID is not from this graph.
    #[inline]
    pub fn block(&self, id: BlockId) -> &Block {
        &self.blocks[id.index()]
    }

    /// All blocks, indexed by [`BlockId::index`]. Some may never have run whole.
    #[inline]
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// The number of blocks.
    #[inline]
    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    /// The length of a table indexed by [`Edge::index`](crate::Edge::index).
    #[inline]
    pub fn edge_count(&self) -> usize {
        2 * self.blocks.len()
    }
}
