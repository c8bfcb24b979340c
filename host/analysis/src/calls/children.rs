//! Finds the child of a slot in a growing call tree.
//!
//! This runs for every call, and a large tree does not fit in the cache. The hash of a child follows
//! from the functions on the stack alone. So a look-up need not wait for the result of the one before
//! it, and the processor can overlap their cache misses.

use super::moves::{Callee, LinkSet};

/// A slot, with what is needed to find its children.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    pub slot: u32,
    /// A hash of the slot's stack.
    pub hash: u32,
}

impl Position {
    /// A slot with nothing below it. Its children's hashes differ from those of other such slots.
    pub fn base(slot: u32) -> Self {
        Self { slot, hash: slot.wrapping_mul(GOLDEN_RATIO) }
    }
}

const GOLDEN_RATIO: u32 = 0x9e37_79b9;

/// Marks the parent of a child whose caller is unknown.
const UNKNOWN_CALLER: u32 = 1 << 31;

/// Names a child, whether or not the table has it.
#[derive(Clone, Copy, Default)]
pub(super) struct Child {
    /// The parent's slot, and perhaps [`UNKNOWN_CALLER`].
    parent: u32,
    callee: Callee,
    hash: u32,
}

impl Child {
    #[inline(always)]
    pub fn of(parent: Position, callee: Callee, is_unknown: bool) -> Self {
        let mark = if is_unknown { UNKNOWN_CALLER } else { 0 };
        let mixed = parent.hash.rotate_left(15) ^ callee.function().0 ^ mark;
        // The 1 keeps the hashes of a recursive function 0 from staying 0.
        let hash = mixed.wrapping_add(1).wrapping_mul(GOLDEN_RATIO);
        Self { parent: parent.slot | mark, callee, hash }
    }
}

#[derive(Clone, Copy, Default)]
#[repr(align(16))]
struct Entry {
    /// It has every link by which the slot has been entered, so it has none if the entry is empty.
    child: Child,
    slot: u32,
}

impl Entry {
    fn is_empty(&self) -> bool {
        self.child.callee.links() == LinkSet::EMPTY
    }
}

/// A hash table with linear probing, of which at most half is in use.
#[derive(Default)]
pub(super) struct Children {
    entries: Vec<Entry>,
    len: usize,
}

impl Children {
    /// Finds a child only if it has had this link before, and if its entry is in its home, as those in
    /// use nearly always are.
    #[inline(always)]
    pub fn at_home(&self, child: Child) -> Option<Position> {
        let Entry { child: known, slot } = self.entries.get(self.home(child))?;
        (known.parent == child.parent && known.callee.covers(child.callee))
            .then_some(Position { slot: *slot, hash: child.hash })
    }

    /// Returns the position of a child, which gets the slot `fresh` if it is new.
    ///
    /// Its entry is swapped into its home. Whether a search must go on is known only when the entry
    /// has come from memory, and a wrong guess then throws away the look-ups that overlapped.
    pub fn find_or_add(&mut self, child: Child, fresh: u32) -> Position {
        if 2 * self.len >= self.entries.len() {
            self.grow();
        }
        let (home, index) = (self.home(child), self.search(child));
        if self.entries[index].is_empty() {
            self.entries[index] = Entry { child, slot: fresh };
            self.len += 1;
        }
        self.entries[index].child.callee.add(child.callee);
        self.entries.swap(home, index);
        Position { slot: self.entries[home].slot, hash: child.hash }
    }

    #[inline]
    fn home(&self, child: Child) -> usize {
        ((u64::from(child.hash) * self.entries.len() as u64) >> 32) as usize
    }

    /// Returns the index of a child's entry, or of the empty one that it would take.
    fn search(&self, child: Child) -> usize {
        let key = |it: Child| (it.parent, it.callee.function());
        let mut index = self.home(child);
        while !self.entries[index].is_empty() && key(self.entries[index].child) != key(child) {
            index = (index + 1) & (self.entries.len() - 1);
        }
        index
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![Entry::default(); (2 * self.entries.len()).max(8)];
        for entry in std::mem::replace(&mut self.entries, larger) {
            if !entry.is_empty() {
                let index = self.search(entry.child);
                self.entries[index] = entry;
            }
        }
    }
}
