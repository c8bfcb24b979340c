//! Reuses the long lists of tapes.
//!
//! The allocator would give so large a block back to the system, and faulting it in again takes as
//! long as writing it.

use std::mem;

/// A pool keeps at most this many lists, and prefers the longest.
const SPARE_LISTS: usize = 4;

pub(super) struct Pool<T>(Vec<Vec<T>>);

impl<T: Copy> Pool<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Returns a list that begins with the first `len` items of `list`. What `list` holds afterwards
    /// is of no use.
    pub fn take(&mut self, list: &mut Vec<T>, len: usize) -> Vec<T> {
        // A tape can be held for long, so a small one must not get a large list.
        if len < list.capacity() / 4 {
            return list[..len].to_vec();
        }
        mem::replace(list, self.0.pop().unwrap_or_else(|| Vec::with_capacity(len + len / 4)))
    }

    pub fn give_back(&mut self, list: Vec<T>) {
        self.0.push(list);
        self.0.sort_by_key(Vec::capacity);
        self.0.drain(..self.0.len().saturating_sub(SPARE_LISTS));
    }
}
