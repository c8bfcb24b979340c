//! Finds the child of a slot in a growing call tree.
//!
//! This runs for every call, and a large tree does not fit in the cache. The hash of a child follows
//! from the functions on the stack alone. So a look-up need not wait for the result of the one before
//! it, and the processor can overlap their cache misses.

use crate::profile::FunctionId;

/// A slot, with what is needed to find its children. It has only two fields, so that it stays in
/// registers.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    pub slot: u32,
    /// A hash of the slot's stack in the high half, and its depth below that.
    pub stack: u64,
}

impl Position {
    #[inline]
    pub fn depth(self) -> u32 {
        self.stack as u32
    }

    /// A slot with nothing below it. Its children's hashes differ from those of other such slots.
    pub fn base(slot: u32) -> Self {
        Self { slot, stack: u64::from(slot) << 32 }
    }
}

#[derive(Clone, Copy, Default)]
#[repr(align(16))]
struct Entry {
    /// The parent's slot in the high half, and below it the function and whether the link is unknown.
    key: u64,
    hash: u32,
    /// This is 0 in an empty entry. Slot 0 is never a child.
    slot: u32,
}

/// A table this small is kept emptier, since a collision then costs more than a cache miss.
const SMALL: usize = 1 << 17;

/// A hash table with linear probing, of which at most half is in use.
#[derive(Default)]
pub(super) struct Children {
    entries: Vec<Entry>,
    len: usize,
}

impl Children {
    /// Returns the child of `parent`. If there is none yet, it gets the slot `fresh`.
    #[inline(always)]
    pub fn find_or_add(
        &mut self,
        parent: Position,
        function: FunctionId,
        is_unknown: bool,
        fresh: u32,
    ) -> Position {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let callee = u64::from(function.0 << 1 | u32::from(is_unknown));
        // The depth keeps the hashes of a recursive function from going round in a short cycle.
        let mixed = parent.stack ^ callee << 10;
        let hash = ((mixed ^ mixed >> 29).wrapping_mul(GOLDEN_RATIO) >> 32) as u32;
        let key = u64::from(parent.slot) << 32 | callee;
        let mut index = self.home(hash);
        let slot = loop {
            match self.entries.get(index) {
                Some(entry) if entry.key == key && entry.slot != 0 => break entry.slot,
                Some(entry) if entry.slot != 0 => index = (index + 1) & (self.entries.len() - 1),
                _ => {
                    self.add(Entry { key, hash, slot: fresh });
                    break fresh;
                }
            }
        };
        Position { slot, stack: u64::from(hash) << 32 | u64::from(parent.depth() + 1) }
    }

    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.entries.len() as u64) >> 32) as usize
    }

    #[inline(never)]
    fn add(&mut self, entry: Entry) {
        let slots_for_each = if self.entries.len() < SMALL { 4 } else { 2 };
        if slots_for_each * self.len >= self.entries.len() {
            let larger = vec![Entry::default(); (2 * self.entries.len()).max(8)];
            let old = std::mem::replace(&mut self.entries, larger);
            old.into_iter().filter(|entry| entry.slot != 0).for_each(|entry| self.place(entry));
        }
        self.place(entry);
        self.len += 1;
    }

    fn place(&mut self, entry: Entry) {
        let mut index = self.home(entry.hash);
        while self.entries[index].slot != 0 {
            index = (index + 1) & (self.entries.len() - 1);
        }
        self.entries[index] = entry;
    }
}
