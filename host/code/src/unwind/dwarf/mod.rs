//! DWARF call frame information, as in section 6.4 of DWARF 5.
//!
//! The entries and their instructions are read here, and not by `gimli`, for two reasons. Its rows
//! do not tell a register without a rule from one that is declared undefined, which is how a table
//! marks the outermost frame. And it rejects a whole entry for one instruction that it does not
//! know, such as that for Armv9.5's pointer authentication.

mod caller;
mod entries;
mod expression;
mod program;
mod rules;

pub(super) use caller::Caller;
pub(super) use entries::{FrameSection, SectionKind};
pub(super) use rules::{Base, Rule, Rules};

type Slice<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;
