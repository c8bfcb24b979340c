//! ELF files on the host, and how their offsets relate to link-time addresses.

mod binary;
mod layout;

pub(crate) use binary::is_executable;
pub use binary::{Binary, ElfMachine, same_build_id};
pub(crate) use layout::ImageLayout;
pub use layout::{Anchor, ElfAddress, Segment};
