//! Notes which addresses the samples may refer to, so that other files need not be sent.
//!
//! The agent does not unwind, so any word of a copied stack counts as a possible return address.

use std::ops::Range;

use coretrail_format::records::{CopiedRegisters, NewSample};

/// Only these bits of an address are kept, because the higher ones can hold a signature or a tag.
const ADDRESS_BITS: u32 = 39;
const GRAIN_BITS: u32 = 16;
const GRAINS: usize = 1 << (ADDRESS_BITS - GRAIN_BITS);

/// A bit for each 64 KiB of addresses, in any process.
pub struct AddressHits(Vec<u8>);

impl AddressHits {
    pub fn new() -> Self {
        Self(vec![0; GRAINS / 8])
    }

    fn grain(address: u64) -> usize {
        (address >> GRAIN_BITS) as usize % GRAINS
    }

    pub(super) fn note(&mut self, sample: &NewSample<'_>) {
        let mut mark =
            |address| self.0[Self::grain(address) / 8] |= 1 << (Self::grain(address) % 8);
        sample.user.iter().chain([&sample.link]).for_each(|&address| mark(address));
        let Some(copy) = &sample.copy else { return };
        let CopiedRegisters::All { is_64_bit, values, .. } = copy.registers else { return };
        let (wide, narrow) = if is_64_bit { (copy.bytes, &[][..]) } else { (&[][..], copy.bytes) };
        values
            .as_chunks()
            .0
            .iter()
            .chain(wide.as_chunks().0)
            .for_each(|&word| mark(u64::from_le_bytes(word)));
        narrow.as_chunks().0.iter().for_each(|&word| mark(u32::from_le_bytes(word).into()));
    }

    /// Returns whether a sample may refer to one of these addresses. A return address can lie just
    /// past the end.
    pub fn any_in(&self, addresses: &Range<u64>) -> bool {
        let grains = (addresses.start >> GRAIN_BITS..=addresses.end >> GRAIN_BITS).take(GRAINS);
        grains
            .map(|grain| grain as usize % GRAINS)
            .any(|grain| self.0[grain / 8] & 1 << (grain % 8) != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_that_a_stack_may_refer_to_are_hit() {
        let mut hits = AddressHits::new();
        // The caller has a signature, and lies just past the end of its file.
        let user = [0x7f_1234_5678, 0x002a_007f_2001_0000];
        hits.note(&NewSample { user: &user, ..NewSample::default() });
        let files = [
            0x7f_1200_0000..0x7f_1300_0000,
            0x7f_2000_0000..0x7f_2001_0000,
            0x7f_1300_0000..0x7f_2000_0000,
        ];
        assert_eq!(files.map(|file| hits.any_in(&file)), [true, true, false]);
    }
}
