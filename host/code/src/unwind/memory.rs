//! Reads the copy of a stack.

use super::Cut;

/// An address this far above the copy is still taken to be on the same stack.
const LARGEST_FRAME: u64 = 1 << 20;
/// With memory tagging, AArch64 keeps a tag in the top byte of a pointer to the stack.
const UNTAGGED: u64 = u64::MAX >> 8;

/// The memory from a sample's stack pointer upwards.
#[derive(Clone, Copy)]
pub(super) struct StackMemory<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl StackMemory<'_> {
    /// Reads a little-endian number of `size` bytes.
    #[inline]
    pub fn read(&self, address: u64, size: u8) -> Result<u64, Cut> {
        let offset = address.wrapping_sub(self.start) & UNTAGGED;
        let rest = usize::try_from(offset).ok().and_then(|offset| self.bytes.get(offset..));
        let value = rest.and_then(|rest| match size {
            8 => rest.first_chunk().copied().map(u64::from_le_bytes),
            _ => {
                Some(rest.get(..size.into())?.iter().rfold(0, |sum, &it| sum << 8 | u64::from(it)))
            }
        });
        let is_near = offset < self.bytes.len() as u64 + LARGEST_FRAME;
        value.ok_or(if is_near { Cut::CopyEnded } else { Cut::OtherStack })
    }

    /// Returns whether `address` is a little below the stack pointer, where a value lies that an
    /// epilogue has already popped.
    pub fn is_popped(&self, address: u64) -> bool {
        (1..=512).contains(&self.start.wrapping_sub(address))
    }
}
