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
    /// The parent's slot in the high half. Below it are the function, whether the link is unknown, and
    /// a 1 that keeps the key apart from [`EMPTY`].
    key: u64,
    hash: u32,
    slot: u32,
}

const EMPTY: u64 = 0;

/// A hash table with linear probing, of which at most half is in use.
#[derive(Default)]
pub(super) struct Children {
    entries: Vec<Entry>,
    len: usize,
}

/// Names a child, whether or not the table has it.
#[derive(Clone, Copy)]
pub(super) struct Child {
    key: u64,
    /// See [`Position::stack`].
    stack: u64,
}

impl Child {
    #[inline(always)]
    pub fn of(parent: Position, function: FunctionId, is_unknown: bool) -> Self {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let callee = u64::from(function.0 << 2 | u32::from(is_unknown) << 1 | 1);
        // The depth keeps the hashes of a recursive function from going round in a short cycle.
        let hash = (parent.stack.rotate_left(21) ^ callee).wrapping_mul(GOLDEN_RATIO) >> 32;
        Self {
            key: u64::from(parent.slot) << 32 | callee,
            stack: hash << 32 | u64::from(parent.depth() + 1),
        }
    }

    #[inline]
    fn hash(self) -> u32 {
        (self.stack >> 32) as u32
    }
}

impl Children {
    /// Finds a child only if its entry is in its home, as those in use nearly always are.
    #[inline(always)]
    pub fn at_home(&self, child: Child) -> Option<Position> {
        let entry = self.entries.get(self.home(child.hash())).filter(|it| it.key == child.key)?;
        Some(Position { slot: entry.slot, stack: child.stack })
    }

    /// Returns the position of a child, which gets the slot `fresh` if it is new.
    ///
    /// Its entry is swapped into its home. Whether a search must go on is known only when the entry
    /// has come from memory, and a wrong guess then throws away the look-ups that overlapped.
    pub fn find_or_add(&mut self, child: Child, fresh: u32) -> Position {
        if 2 * self.len >= self.entries.len() {
            self.grow();
        }
        let (home, index) = (self.home(child.hash()), self.search(child.key, child.hash()));
        if self.entries[index].key == EMPTY {
            self.entries[index] = Entry { key: child.key, hash: child.hash(), slot: fresh };
            self.len += 1;
        }
        self.entries.swap(home, index);
        Position { slot: self.entries[home].slot, stack: child.stack }
    }

    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.entries.len() as u64) >> 32) as usize
    }

    /// Returns the index of a key, or of the empty entry that it would take.
    fn search(&self, key: u64, hash: u32) -> usize {
        let mut index = self.home(hash);
        while ![key, EMPTY].contains(&self.entries[index].key) {
            index = (index + 1) & (self.entries.len() - 1);
        }
        index
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![Entry::default(); (2 * self.entries.len()).max(8)];
        for entry in std::mem::replace(&mut self.entries, larger) {
            if entry.key != EMPTY {
                let index = self.search(entry.key, entry.hash);
                self.entries[index] = entry;
            }
        }
    }
}
