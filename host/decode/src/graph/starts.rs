//! Finds the block that starts at an instruction.
//!
//! Most branches lead to a nearby instruction. So neighbours share a page of this table, and a
//! look-up mostly finds its memory in the cache, however large the program is.

use rustc_hash::FxHashMap;

use super::BlockId;

/// A page has a slot for every fourth byte of this much code.
const PAGE_BYTES: u64 = 128;
const SLOTS: usize = PAGE_BYTES as usize / 4;
const NO_BLOCK: BlockId = BlockId(u32::MAX);

#[derive(Debug, Default)]
pub(super) struct Starts {
    /// The index of each page, by the key of its first slot.
    indices: FxHashMap<u64, u32>,
    pages: Vec<[BlockId; SLOTS]>,
}

/// Splits a [`block_key`](super::Window::block_key) into the key of its page and its slot.
#[inline]
fn split(key: u64) -> (u64, usize) {
    // Below the slot are two bits of the place, and two for the instruction set.
    const SHIFT: u32 = 4;
    let slot = (key >> SHIFT) % SLOTS as u64;
    (key ^ slot << SHIFT, slot as usize)
}

impl Starts {
    #[inline]
    pub fn get(&self, key: u64) -> Option<BlockId> {
        let (page, slot) = split(key);
        Some(self.pages[*self.indices.get(&page)? as usize][slot]).filter(|&id| id != NO_BLOCK)
    }

    pub fn insert(&mut self, key: u64, id: BlockId) {
        let (page, slot) = split(key);
        let index = *self.indices.entry(page).or_insert_with(|| {
            self.pages.push([NO_BLOCK; SLOTS]);
            self.pages.len() as u32 - 1
        });
        self.pages[index as usize][slot] = id;
    }
}
