//! The decoder's copy of the trace unit's return stack.

use crate::graph::memo::Pushes;
use crate::packet::CodeAddress;

/// A trace unit has at most 15 entries. Keeping more is harmless, because the unit never relies on
/// an entry that it has dropped.
const DEPTH: usize = 16;

/// [`ReturnStack::push_all`] writes past the top, which must not reach the oldest entry.
const SLOTS: usize = (DEPTH + Pushes::MAX).next_power_of_two();

/// A ring of [packed](CodeAddress::pack) addresses.
#[derive(Clone, Debug, Default)]
pub(super) struct ReturnStack {
    slots: [u64; SLOTS],
    /// The slot for the next push, before it is cut to the ring's size.
    top: usize,
    len: usize,
}

impl ReturnStack {
    pub fn push(&mut self, place: CodeAddress) {
        self.push_all(place.pack(), &Pushes { len: 1, ..Pushes::default() });
    }

    /// Pushes the return addresses of a path that began at `start`, without a branch.
    #[inline]
    pub fn push_all(&mut self, start: u64, pushes: &Pushes) {
        for (index, &distance) in pushes.distances.iter().enumerate() {
            self.slots[self.top.wrapping_add(index) % SLOTS] =
                start.wrapping_add_signed(distance.into());
        }
        self.top = self.top.wrapping_add(pushes.len as usize);
        self.len = DEPTH.min(self.len + pushes.len as usize);
    }

    /// Pops the target of an indirect branch. A branch that also links pops before it pushes, so
    /// if it has `pushed`, its target is the entry below the top.
    pub fn pop(&mut self, pushed: bool) -> Option<CodeAddress> {
        let newest = self.entry(0);
        let target = self.entry(pushed.into());
        self.len = self.len.checked_sub(1).filter(|&len| len >= pushed.into())?;
        self.top = self.top.wrapping_sub(1);
        if pushed {
            self.slots[self.top.wrapping_sub(1) % SLOTS] = newest;
        }
        Some(CodeAddress::unpack(target))
    }

    /// The newest entry. It means nothing if there is none.
    #[inline]
    pub fn newest(&self) -> u64 {
        self.entry(0)
    }

    /// Drops the newest entry if `pop` is set, without a branch on that. The result is `None` only
    /// if there is nothing to pop.
    #[inline]
    pub fn pop_if(&mut self, pop: bool) -> Option<()> {
        self.len = self.len.checked_sub(pop.into())?;
        self.top = self.top.wrapping_sub(pop.into());
        Some(())
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// The entry at this depth below the newest. It means nothing unless there are that many.
    #[inline]
    fn entry(&self, depth: usize) -> u64 {
        self.slots[self.top.wrapping_sub(1 + depth) % SLOTS]
    }
}

impl PartialEq for ReturnStack {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && (0..self.len).all(|depth| self.entry(depth) == other.entry(depth))
    }
}

impl Eq for ReturnStack {}
