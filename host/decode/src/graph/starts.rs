//! Finds the block that starts at an instruction.
//!
//! Most branches lead to a nearby instruction. So neighbours share a page of this table, and a
//! look-up mostly finds its memory in the cache, however large the program is.

use rustc_hash::FxHashMap;

use super::BlockId;

/// A page has a slot for each of this many words of code.
const SLOTS: usize = 16;
/// A directory names this many pages. Few directories span a program, so the hash map that finds
/// them stays in the cache.
const PAGES: usize = 256;
/// In place of a page or a block.
const NONE: u32 = u32::MAX;

#[derive(Debug, Default)]
pub(super) struct Starts {
    /// The index of each directory, by the key of its first slot.
    indices: FxHashMap<u64, u32>,
    directories: Vec<[u32; PAGES]>,
    pages: Vec<[u32; SLOTS]>,
}

/// Splits a [`block_key`](super::Window::block_key) into the key of its directory, the entry for its
/// page in that directory, and its slot in that page.
#[inline]
fn split(key: u64) -> (u64, usize, usize) {
    // Below the slot are two bits of the place, and two for the instruction set.
    const SHIFT: u32 = 4;
    let word = (key >> SHIFT) as usize % (PAGES * SLOTS);
    (key ^ (word as u64) << SHIFT, word / SLOTS, word % SLOTS)
}

impl Starts {
    #[inline]
    pub fn get(&self, key: u64) -> Option<BlockId> {
        let (directory, entry, slot) = split(key);
        let page = self.directories[*self.indices.get(&directory)? as usize][entry];
        Some(self.pages.get(page as usize)?[slot]).filter(|&id| id != NONE).map(BlockId)
    }

    pub fn insert(&mut self, key: u64, id: BlockId) {
        let (directory, entry, slot) = split(key);
        let index = *self.indices.entry(directory).or_insert_with(|| {
            self.directories.push([NONE; PAGES]);
            self.directories.len() as u32 - 1
        });
        let page = &mut self.directories[index as usize][entry];
        if *page == NONE {
            *page = self.pages.len() as u32;
            self.pages.push([NONE; SLOTS]);
        }
        self.pages[*page as usize][slot] = id.0;
    }
}
