//! What the packet layers of all protocols share.

mod atoms;
mod elements;
mod reader;
mod splitter;
mod statistics;

use std::fmt;

pub(crate) use atoms::{Atoms, MarkedAtoms};
pub use elements::TimeMark;
pub(crate) use elements::{ADDRESS_SLOTS, Elements, MAX_ATOMS, Time};
pub(crate) use reader::{Reader, Stop, replace_low_bits};
pub(crate) use splitter::{Item, Parser, Scanned, Splitter, Visitor};
pub use statistics::Statistics;

/// An address, and whether the code there is T32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CodeAddress {
    pub address: u64,
    pub thumb: bool,
}

impl CodeAddress {
    /// The address as one word, with bit 0 set for T32, as in an interworking branch. Instructions
    /// lie at even addresses, so nothing is lost.
    #[inline]
    pub fn pack(self) -> u64 {
        self.address | u64::from(self.thumb)
    }

    #[inline]
    pub fn unpack(packed: u64) -> Self {
        Self { address: packed & !1, thumb: packed & 1 != 0 }
    }
}

impl fmt::Display for CodeAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}{}", self.address, if self.thumb { " T32" } else { "" })
    }
}

/// Writes ` name=value` if there is a value.
pub(crate) fn show(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    value: Option<impl fmt::Display>,
) -> fmt::Result {
    value.map_or(Ok(()), |value| write!(f, " {name}={value}"))
}
