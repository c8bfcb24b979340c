//! Divides a block among the functions that it runs through.

use std::{num::NonZeroU32, ops::Range};

use coretrail_decode::{Block, BranchKind, FileOffset, ImageId, Target};
use coretrail_input::Input;

/// The [`Share::function`] of code without a symbol.
pub(crate) const NO_SYMBOL: FileOffset = FileOffset(u64::MAX);

/// The instructions of a block that lie in one function.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub function: FileOffset,
    /// Numbers the function within its image. Code without a symbol has 0.
    symbol: u32,
    pub instructions: u32,
    /// Whether the share begins with the function's first instruction.
    pub enters: bool,
    /// Whether it ends in a jump back to that instruction. Such a jump is a loop, and not a call.
    pub loops: bool,
    /// If the instructions are in an inlined function that is to be shown, this is the offset of
    /// the first of them.
    pub inlined: Option<FileOffset>,
}

/// Gives a number to each function that runs. In a large program, a hash table of functions would not
/// fit in the cache.
#[derive(Default)]
pub(crate) struct FunctionNumbers(Vec<Vec<Option<NonZeroU32>>>);

impl FunctionNumbers {
    /// Returns the number of a share's function. If it has none yet, `fresh` must give one.
    #[inline]
    pub fn of(&mut self, image: ImageId, share: &Share, fresh: impl FnOnce() -> u32) -> u32 {
        let (image, symbol) = (image.0 as usize, share.symbol as usize);
        self.0.resize_with(self.0.len().max(image + 1), Vec::new);
        let numbers = &mut self.0[image];
        numbers.resize(numbers.len().max(symbol + 1), None);
        numbers[symbol].get_or_insert_with(|| NonZeroU32::MIN.saturating_add(fresh())).get() - 1
    }
}

/// Divides blocks. It remembers the last function, since the next block is usually in it too.
pub(crate) struct Divider<'a> {
    input: &'a Input,
    image: ImageId,
    /// The offsets that belong to `function`.
    bounds: Range<FileOffset>,
    function: FileOffset,
    symbol: u32,
}

impl<'a> Divider<'a> {
    pub fn new(input: &'a Input) -> Self {
        Self {
            input,
            image: ImageId(0),
            bounds: NO_SYMBOL..NO_SYMBOL,
            function: NO_SYMBOL,
            symbol: 0,
        }
    }

    /// Appends a [`Share`] for each function that `block` runs through.
    pub fn divide(&mut self, block: &Block, shares: &mut Vec<Share>) {
        let first = shares.len();
        if self.image != block.image || !self.bounds.contains(&block.offset) {
            self.find(block.image, block.offset);
        }
        if block.last() < self.bounds.end {
            shares.push(self.share(block.offset, block.instructions));
        } else {
            shares.push(self.share(block.offset, 0));
            let code = self.input.images.get(block.image).code().unwrap_or_default();
            for offset in block.instruction_offsets(code) {
                if offset >= self.bounds.end {
                    self.find(block.image, offset);
                    shares.push(self.share(offset, 0));
                }
                shares.last_mut().into_iter().for_each(|share| share.instructions += 1);
            }
        }
        if let (Some(share), Some(branch)) = (shares.last_mut(), block.branch)
            && let (BranchKind::Jump, Target::Direct(distance)) = (branch.kind, branch.target)
        {
            share.loops = block.last().0.wrapping_add_signed(distance.into()) == share.function.0;
        }
        if self.input.shows_inlined {
            let whole = shares.split_off(first);
            divide_by_inlining(self.input, block, &whole, shares);
        }
    }

    fn find(&mut self, image: ImageId, offset: FileOffset) {
        let symbols = self.input.images.get(image).symbols();
        let (index, symbol) = symbols.numbered_at(offset).unzip();
        self.symbol = index.map_or(0, |index| index as u32 + 1);
        self.image = image;
        self.function = symbol.map_or(NO_SYMBOL, |symbol| symbol.start);
        self.bounds = match symbol {
            Some(symbol) => symbol.start..symbol.end,
            None => offset..symbols.next_start(offset).unwrap_or(NO_SYMBOL),
        };
    }

    fn share(&self, offset: FileOffset, instructions: u32) -> Share {
        Share {
            function: self.function,
            symbol: self.symbol,
            instructions,
            enters: self.function == offset,
            loops: false,
            inlined: None,
        }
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
