//! Runs of atoms.

use std::fmt::{self, Write};

/// Up to [`Atoms::MAX`] atoms. The oldest is bit 0, a set bit is an E, and unused bits are clear.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Atoms {
    pub bits: u32,
    pub len: u32,
}

impl Atoms {
    pub const MAX: u32 = 31;
    pub const NONE: Self = Self::new(0, 0);
    pub const E: Self = Self::new(1, 1);
    pub const N: Self = Self::new(0, 1);

    #[inline]
    pub const fn new(bits: u32, len: u32) -> Self {
        Self { bits: bits & ((1 << len) - 1), len }
    }

    /// `len` E atoms.
    pub const fn executed(len: u32) -> Self {
        Self::new(u32::MAX, len)
    }

    /// Returns these atoms followed by `newer`. Together they must not exceed [`Self::MAX`].
    pub const fn then(self, newer: Self) -> Self {
        Self { bits: self.bits | newer.bits << self.len, len: self.len + newer.len }
    }

    /// The `len` oldest atoms, and the rest.
    pub fn split(self, len: u32) -> (Self, Self) {
        (Self::new(self.bits, len), Self { bits: self.bits >> len, len: self.len - len })
    }

    /// Whether each atom is an E, from the oldest.
    pub fn iter(self) -> impl Iterator<Item = bool> {
        (0..self.len).map(move |index| self.bits >> index & 1 != 0)
    }
}

impl fmt::Display for Atoms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|executed| f.write_char(if executed { 'E' } else { 'N' }))
    }
}
