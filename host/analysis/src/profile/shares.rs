//! Divides a block among the functions that it runs through.

use coretrail_decode::{Block, BranchKind, FileOffset, Target};
use coretrail_input::Input;

/// The [`Share::function`] of code without a symbol.
pub(crate) const NO_SYMBOL: FileOffset = FileOffset(u64::MAX);

/// The instructions of a block that lie in one function.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub function: FileOffset,
    pub instructions: u32,
    /// Whether the share begins with the function's first instruction.
    pub enters: bool,
    /// Whether it ends in a jump back to that instruction. Such a jump is a loop, and not a call.
    pub loops: bool,
}

/// Appends a [`Share`] for each function that `block` runs through.
pub(crate) fn divide(input: &Input, block: &Block, shares: &mut Vec<Share>) {
    let image = input.images.get(block.image);
    let symbols = image.symbols();
    let mut limit = FileOffset(0);
    for offset in block.instruction_offsets(image.code().unwrap_or_default()) {
        match shares.last_mut() {
            Some(share) if offset < limit => share.instructions += 1,
            _ => {
                let symbol = symbols.at(offset);
                let function = symbol.map_or(NO_SYMBOL, |symbol| symbol.start);
                limit = symbol
                    .map(|symbol| symbol.end)
                    .or_else(|| symbols.next_start(offset))
                    .unwrap_or(NO_SYMBOL);
                // Nearly every block lies in one function.
                let whole = offset == block.offset && block.last() < limit;
                let instructions = if whole { block.instructions } else { 1 };
                shares.push(Share {
                    function,
                    instructions,
                    enters: function == offset,
                    loops: false,
                });
                if whole {
                    break;
                }
            }
        }
    }
    if let (Some(share), Some(branch)) = (shares.last_mut(), block.branch)
        && let (BranchKind::Jump, Target::Direct(distance)) = (branch.kind, branch.target)
    {
        share.loops = block.last().0.wrapping_add_signed(distance.into()) == share.function.0;
    }
}
