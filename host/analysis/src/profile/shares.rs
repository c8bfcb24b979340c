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
    /// If the instructions are in an inlined function that is to be shown, this is the offset of
    /// the first of them.
    pub inlined: Option<FileOffset>,
}

/// Appends a [`Share`] for each function that `block` runs through.
pub(crate) fn divide(input: &Input, block: &Block, shares: &mut Vec<Share>) {
    let image = input.images.get(block.image);
    let symbols = image.symbols();
    let first = shares.len();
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
                    inlined: None,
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
    if input.shows_inlined {
        let whole = shares.split_off(first);
        divide_by_inlining(input, block, &whole, shares);
    }
}

/// Appends the parts of each of a block's `whole` shares that are in different inlined functions.
///
/// An entry or a loop belongs to the function itself. If inlined code has it, it moves to a share
/// without instructions.
fn divide_by_inlining(input: &Input, block: &Block, whole: &[Share], shares: &mut Vec<Share>) {
    let code = input.images.get(block.image).code().unwrap_or_default();
    let mut offsets = block.instruction_offsets(code);
    for share in whole {
        let empty = Share { instructions: 0, enters: false, loops: false, ..*share };
        let mut current = None;
        let first = shares.len();
        shares.extend(share.enters.then_some(Share { enters: true, ..empty }));
        for offset in offsets.by_ref().take(share.instructions as usize) {
            let chain = input.inline_chain(block.image, offset);
            match shares[first..].last_mut() {
                Some(last) if chain == current => last.instructions += 1,
                _ => {
                    let inlined = chain.is_some().then_some(offset);
                    shares.push(Share { instructions: 1, inlined, ..empty });
                }
            }
            current = chain;
        }
        shares.extend(share.loops.then_some(Share { loops: true, ..empty }));
    }
}
