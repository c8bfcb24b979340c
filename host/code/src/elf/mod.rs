//! Reads ELF files on the host, and relates their offsets to link-time addresses.

mod binary;
mod layout;
mod segment;

pub use binary::{Binary, ElfMachine};
pub(crate) use binary::{is_executable, same_build_id};
pub use layout::Anchor;
pub(crate) use layout::ImageLayout;
pub use segment::{ElfAddress, Segment};
