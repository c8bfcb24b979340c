//! The blocks of the traced code, built as the trace reaches them.

mod block;
mod buffers;
mod build;
mod edge;
pub(crate) mod keys;
pub(crate) mod memo;
mod paths;
mod starts;
mod window;

use rustc_hash::FxHashMap;

pub use block::{Block, BlockId};
pub(crate) use buffers::{FastBuffers, FirstKeys, Traversals};
pub use edge::Edge;
pub use paths::{PathCounts, PathId, Traversal};
pub(crate) use window::{Rules, Window};

/// In place of a link: the walker must look at the block to see where the edge leads.
pub(crate) const UNLINKED: u32 = u32::MAX;
/// In place of a link: the trace gives the target, and the walker has nothing else to do.
pub(crate) const INDIRECT: u32 = u32::MAX - 1;

/// The blocks that have run, and the links between them.
///
/// Blocks belong to images and not to addresses, so one graph serves all the decoders of a thread,
/// whatever their configurations and address spaces. Its blocks only grow in number, so a
/// [`BlockId`] stays valid.
#[derive(Debug, Default)]
pub struct Graph {
    blocks: Vec<Block>,
    /// For each edge, the index of the not-taken edge of the block that it leads to. Following
    /// atoms reads nothing else.
    pub(crate) links: Vec<u32>,
    /// Whole blocks, by their [`Window::block_key`].
    starts: starts::Starts,
    /// The blocks that are only the first instructions of another block, by that block and their
    /// number of instructions.
    prefixes: FxHashMap<(BlockId, u32), BlockId>,
    windows: window::Windows,
    pub(crate) paths: paths::Paths,
    pub(crate) memo: memo::Memo,
    pub(crate) buffers: buffers::Buffers,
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
