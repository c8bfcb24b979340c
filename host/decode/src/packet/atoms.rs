//! Runs of atoms.

use std::fmt::{self, Write};
use std::hint::select_unpredictable;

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

/// Atoms in one word, where a 1 above them gives their number.
///
/// ```text
/// E N N E E    0b1_11001
/// ```
#[derive(Clone, Copy, Debug)]
pub(crate) struct MarkedAtoms(u64);

impl MarkedAtoms {
    /// The lowest `len` bits of `bits`. A `len` of 64 or more gives atoms that mean nothing.
    #[inline]
    pub fn new(bits: u64, len: u32) -> Self {
        let mark = 1_u64.wrapping_shl(len);
        Self(bits & (mark - 1) | mark)
    }

    #[inline]
    pub fn word(self) -> u64 {
        self.0
    }

    /// The `most` oldest atoms, or all if there are fewer.
    #[inline]
    pub fn oldest(self, most: u32) -> Self {
        select_unpredictable(self.0 < 1 << most, self, Self::new(self.0, most))
    }

    /// All but the `len` oldest atoms. There must be at least so many.
    #[inline]
    pub fn after(self, len: u32) -> Self {
        Self(self.0 >> len)
    }
}

impl From<Atoms> for MarkedAtoms {
    fn from(atoms: Atoms) -> Self {
        Self::new(atoms.bits.into(), atoms.len)
    }
}

impl fmt::Display for Atoms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|executed| f.write_char(if executed { 'E' } else { 'N' }))
    }
}
