//! What the packet layers of all protocols share.

mod atoms;
mod reader;
mod splitter;

use std::fmt;

pub(crate) use atoms::Atoms;
pub(crate) use reader::{Reader, Stop, replace_low_bits};
pub(crate) use splitter::{Item, Parser, Splitter, Visitor};

/// An address, and whether the code there is T32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub address: u64,
    pub thumb: bool,
}

impl fmt::Display for Place {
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
