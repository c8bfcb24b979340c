//! The decoder's copy of the trace unit's return stack.

use std::collections::VecDeque;

use crate::packet::Place;

/// A unit has at most 15 entries. Keeping more is harmless, as it never pops those that it dropped.
const DEPTH: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct ReturnStack(VecDeque<Place>);

impl ReturnStack {
    pub fn push(&mut self, place: Place) {
        if self.0.len() == DEPTH {
            self.0.pop_front();
        }
        self.0.push_back(place);
    }

    /// Pops the target of an indirect branch. A branch that also links pops before it pushes, so
    /// if it has `pushed`, its target is the entry below the top.
    pub fn pop(&mut self, pushed: bool) -> Option<Place> {
        self.0.remove(self.0.len().checked_sub(1 + usize::from(pushed))?)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
