//! The common elements of a few kilobytes of trace, in the form that the walker follows fastest.
//!
//! All atoms lie in one string of bits. The other elements say where in that string they belong:
//! an element at position `n` comes after `n` atoms.
//!
//! ```text
//! trace       E N E  0x1040  N N  timestamp  E  0x2200  E
//! atoms       1 0 1 0 0 1 1
//! addresses   0x1040 at 3, 0x2200 at 6
//! times       timestamp at 5
//! ```

use std::fmt;

use super::{Atoms, MarkedAtoms};
use crate::Event;

/// One more than the most addresses that fit. A power of two, so that a mask bounds an index.
pub(crate) const ADDRESS_SLOTS: usize = 1 << 13;
/// With these, any byte can be added to a masked index without a check of the bounds.
const SPARE_SLOTS: usize = 1 << u8::BITS;
/// How many atoms fit. Also a power of two.
pub(crate) const MAX_ATOMS: u32 = 1 << 18;

/// Atoms are read and written as whole words, which reach this far past the last byte in use.
const WORD: usize = size_of::<u64>();
const ATOM_BYTES: usize = MAX_ATOMS as usize / 8;

/// An element that tells time, and does not affect where execution goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Time {
    Timestamp { value: u64, cycles: Option<u32> },
    Cycles(Option<u32>),
}

/// A timestamp or a cycle count in [`TimedPaths`](crate::TimedPaths).
#[derive(Clone, Copy, Debug)]
pub struct TimeMark {
    pub(crate) position: u32,
    pub(crate) time: Time,
}

impl TimeMark {
    /// The [`Event::Timestamp`] or [`Event::Cycles`] that the mark stands for.
    #[inline]
    pub fn event(&self) -> Event {
        match self.time {
            Time::Timestamp { value, cycles } => Event::Timestamp { value, cycles },
            Time::Cycles(cycles) => Event::Cycles(cycles),
        }
    }

    /// The value, if the mark is a timestamp.
    #[inline]
    pub fn timestamp(&self) -> Option<u64> {
        match self.time {
            Time::Timestamp { value, .. } => Some(value),
            Time::Cycles(_) => None,
        }
    }
}

pub(crate) struct Elements {
    /// The oldest atom is bit 0 of byte 0, and a set bit is an E.
    atoms: [u8; ATOM_BYTES + WORD],
    /// Each is [packed](super::CodeAddress::pack).
    pub addresses: [u64; ADDRESS_SLOTS + SPARE_SLOTS],
    /// The position of each address. The entry after the last address is the number of atoms, so
    /// the atoms that follow address `i` always end at `positions[i + 1]`.
    pub positions: [u32; ADDRESS_SLOTS + SPARE_SLOTS],
    /// How many addresses there are.
    pub address_count: usize,
    /// Room for a scan to note each address that it reads. A packet can refer to an address that
    /// was cancelled, which is then no longer in `addresses`.
    pub history: [u64; ADDRESS_SLOTS + SPARE_SLOTS],
    pub times: Vec<TimeMark>,
    pub times_delivered: usize,
}

impl Elements {
    /// The most atoms that can be read or written at once.
    pub const AT_ONCE: u32 = u64::BITS - 8;

    pub fn new() -> Self {
        Self {
            atoms: [0; ATOM_BYTES + WORD],
            addresses: [0; ADDRESS_SLOTS + SPARE_SLOTS],
            positions: [0; ADDRESS_SLOTS + SPARE_SLOTS],
            address_count: 0,
            history: [0; ADDRESS_SLOTS + SPARE_SLOTS],
            times: Vec::new(),
            times_delivered: 0,
        }
    }

    /// The `len` atoms from `position` on. There can be at most [`Atoms::MAX`].
    #[inline]
    pub fn atoms(&self, position: u32, len: u32) -> Atoms {
        Atoms::new(self.word_at(position) as u32, len)
    }

    /// The same in another form. They are right if there are at most [`Self::AT_ONCE`].
    #[inline]
    pub fn marked_atoms(&self, position: u32, len: u32) -> MarkedAtoms {
        MarkedAtoms::new(self.word_at(position), len)
    }

    #[inline]
    fn word_at(&self, position: u32) -> u64 {
        let word = self.atoms[Self::byte_of(position)..].first_chunk().copied();
        u64::from_le_bytes(word.unwrap_or_default()) >> (position % 8)
    }

    /// The first time element that has not been delivered.
    #[inline]
    pub fn next_time(&self) -> Option<TimeMark> {
        self.times.get(self.times_delivered).copied()
    }

    /// The times before the atom at `end` that have not been delivered.
    #[inline]
    pub fn times_before(&self, end: u32) -> &[TimeMark] {
        let waiting = &self.times[self.times_delivered..];
        &waiting[..waiting.partition_point(|mark| mark.position < end)]
    }

    /// Writes atoms at `position`, and clears those behind them. That position must be where the last
    /// write ended, or where the atoms were [cut](Self::cut_atoms).
    #[inline]
    pub fn write_atoms(&mut self, position: u32, bits: u64) {
        let bytes = &mut self.atoms[Self::byte_of(position)..][..WORD];
        let word = u64::from(bytes[0]) | bits << (position % 8);
        bytes.copy_from_slice(&word.to_le_bytes());
    }

    /// Drops the atoms from `position` on, so that others can be written there.
    #[inline]
    pub fn cut_atoms(&mut self, position: u32) {
        self.atoms[Self::byte_of(position)] &= (1 << (position % 8)) - 1;
    }

    /// Turns the atom at `position` from E to N, or from N to E, if `flip` is set.
    #[inline]
    pub fn flip_atom_if(&mut self, flip: bool, position: u32) {
        self.atoms[Self::byte_of(position)] ^= u8::from(flip) << (position % 8);
    }

    #[inline]
    fn byte_of(position: u32) -> usize {
        (position % MAX_ATOMS / 8) as usize
    }
}

impl fmt::Debug for Elements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Elements").finish_non_exhaustive()
    }
}
