//! A straight run of instructions, and how it ends.

use crate::{Branch, FileOffset, ImageId, Isa, Target};

/// Names a block of one [`Graph`](crate::Graph). IDs are dense and start at 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId(pub u32);

impl BlockId {
    /// The ID as an index, below [`Graph::block_count`](crate::Graph::block_count).
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One or more instructions that run in sequence. Only the last can be a branch.
///
/// Blocks may overlap or repeat each other, and may run from one function into the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Block {
    /// The image that holds the code.
    pub image: ImageId,
    /// The offset of the first instruction.
    pub offset: FileOffset,
    /// The length in bytes.
    pub len: u32,
    /// The number of instructions.
    pub instructions: u32,
    /// The instruction set.
    pub isa: Isa,
    /// The size in bytes of the last instruction.
    pub last_size: u8,
    /// The last instruction, if the trace reports on it. `None` when something else ended the
    /// block:
    /// an exception, the end of a region, or the limit on a block's length.
    pub branch: Option<Branch>,
}

impl Block {
    /// A block without instructions. This is for a caller that restores blocks which it has stored.
    pub fn empty(image: ImageId, offset: FileOffset, isa: Isa) -> Self {
        Self { image, offset, len: 0, instructions: 0, isa, last_size: 0, branch: None }
    }

    /// The offset after the last instruction.
    #[inline]
    pub fn end(&self) -> FileOffset {
        FileOffset(self.offset.0.wrapping_add(self.len.into()))
    }

    /// The offset of the last instruction.
    #[inline]
    pub fn last(&self) -> FileOffset {
        FileOffset(self.end().0.wrapping_sub(self.last_size.into()))
    }

    /// Whether the block ends in an indirect branch.
    #[inline]
    pub fn is_indirect(&self) -> bool {
        matches!(self.branch, Some(Branch { target: Target::Indirect, .. }))
    }

    /// The offset of each instruction. `code` is the whole image; only T32 needs it.
    pub fn instruction_offsets<'a>(
        &self,
        code: &'a [u8],
    ) -> impl Iterator<Item = FileOffset> + use<'a> {
        let isa = self.isa;
        let mut next = self.offset.0;
        (0..self.instructions).map(move |_| {
            let offset = next;
            let high_byte = usize::try_from(offset).ok().and_then(|at| code.get(at..)?.get(1));
            let narrow = isa == Isa::T32 && high_byte.is_none_or(|&byte| byte < 0xe8);
            next = offset.wrapping_add(if narrow { 2 } else { 4 });
            FileOffset(offset)
        })
    }
}
