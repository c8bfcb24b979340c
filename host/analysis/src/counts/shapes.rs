//! Converts between the decoder's blocks and their stored form.

use coretrail_decode::{Block, Branch, BranchKind, FileOffset, ImageId, Isa, Target};
use coretrail_input::model::counts::{BlockShape, BranchShape, CodeOffset};

/// Each value is stored as its index in its list.
const ISAS: [Isa; 3] = [Isa::A64, Isa::A32, Isa::T32];
const KINDS: [BranchKind; 5] = [
    BranchKind::Jump,
    BranchKind::Call,
    BranchKind::Return,
    BranchKind::ExceptionReturn,
    BranchKind::Other,
];

/// A value that is not in `list` is treated as the last one, here and in [`value`].
fn index<T: PartialEq>(list: &[T], value: T) -> u8 {
    list.iter().position(|known| *known == value).unwrap_or(list.len() - 1) as u8
}

fn value<T: Copy>(list: &[T], index: u8) -> T {
    list[usize::from(index).min(list.len() - 1)]
}

pub(super) fn shape(block: &Block) -> BlockShape {
    let branch = block.branch.map(|branch| BranchShape {
        kind: index(&KINDS, branch.kind),
        distance: if let Target::Direct(distance) = branch.target { Some(distance) } else { None },
        indirect: branch.target == Target::Indirect,
        conditional: branch.conditional,
        exchanges: branch.exchanges,
    });
    let Block { len, instructions, last_size, .. } = *block;
    BlockShape { len, instructions, isa: index(&ISAS, block.isa), last_size, branch }
}

pub(super) fn block((image, offset): CodeOffset, shape: BlockShape) -> Block {
    let mut block = Block::empty(ImageId(image), FileOffset(offset), value(&ISAS, shape.isa));
    block.len = shape.len;
    block.instructions = shape.instructions;
    block.last_size = shape.last_size;
    block.branch = shape.branch.map(|stored| {
        let other = if stored.indirect { Target::Indirect } else { Target::Next };
        let mut branch = Branch::unconditional(
            value(&KINDS, stored.kind),
            stored.distance.map_or(other, Target::Direct),
        );
        branch.conditional = stored.conditional;
        branch.exchanges = stored.exchanges;
        branch
    });
    block
}
