//! Adds blocks to the graph.

use super::{Block, BlockId, Graph, UNLINKED, Window};
use crate::{FileOffset, Isa, Memory, isa};

/// A run without waypoints ends at the second multiple of this after its start. That bounds the work
/// for one block, and makes runs that start at different places share their later blocks.
const CUT_EVERY: u64 = 4096;

/// Keeps edge indices below the values that stand in for links.
const MAX_BLOCKS: usize = 1 << 30;

impl Graph {
    /// The block that starts at `address`, which must lie in `window`. `None` if not even one
    /// instruction fits there.
    #[inline]
    pub(crate) fn block_at(
        &mut self,
        window: &Window,
        address: u64,
        isa: Isa,
        memory: &mut impl Memory,
    ) -> Option<BlockId> {
        let offset = address.wrapping_sub(window.region.bias());
        match self.starts.get(window.block_key(offset, isa)) {
            Some(id) => Some(id),
            None => self.build(window, offset, isa, memory.code(window.region.image)),
        }
    }

    #[inline(never)]
    fn build(&mut self, window: &Window, offset: u64, isa: Isa, code: &[u8]) -> Option<BlockId> {
        let region = &window.region;
        let end = ((offset / CUT_EVERY + 2) * CUT_EVERY).min(region.file_offset.0 + window.len);
        let code = code.get(offset as usize..end as usize)?;
        let offset = FileOffset(offset);
        let isa::Straight { len, instructions, last_size, branch } =
            isa::scan(code, region.address(offset).0, isa, window.rules.waypoints);
        if instructions == 0 {
            return None;
        }
        let block =
            Block { image: region.image, offset, len, instructions, isa, last_size, branch };
        let id = self.add_block(block)?;
        self.starts.insert(window.block_key(offset.0, isa), id);
        Some(id)
    }

    /// The first `instructions` of a block, as a block that ends in no branch. There must be at
    /// least one, and fewer than all.
    pub(crate) fn prefix(
        &mut self,
        whole: BlockId,
        instructions: u32,
        memory: &mut impl Memory,
    ) -> Option<BlockId> {
        if let Some(&id) = self.prefixes.get(&(whole, instructions)) {
            return Some(id);
        }
        let block = *self.block(whole);
        let mut offsets = block.instruction_offsets(memory.code(block.image));
        let last = offsets.nth(instructions.checked_sub(1)? as usize)?.0;
        let end = offsets.next()?.0;
        let len = (end - block.offset.0) as u32;
        let last_size = (end - last) as u8;
        let id = self.add_block(Block { len, instructions, last_size, branch: None, ..block })?;
        self.prefixes.insert((whole, instructions), id);
        Some(id)
    }

    /// Returns `None` if the graph is full.
    fn add_block(&mut self, block: Block) -> Option<BlockId> {
        let id = self.blocks.len();
        (id < MAX_BLOCKS).then(|| {
            self.blocks.push(block);
            self.links.extend([UNLINKED; 2]);
            BlockId(id as u32)
        })
    }
}
