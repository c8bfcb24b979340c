//! Finds the code that was at an address, and its name.
//!
//! Each module uses only those above it:
//!
//! - [`bytes`]: mapped files, reading their fields, and decompression.
//! - [`tasks`]: threads, their address spaces, and when they ran.
//! - [`elf`]: ELF files, and how their offsets relate to addresses.
//! - [`symbols`]: names and source lines.
//! - [`images`]: the files that a recording mapped, and the search for them on the host.
//! - [`unwind`]: call stacks from copies of a thread's stack.

#![warn(missing_docs)]

pub mod bytes;
pub mod elf;
pub mod images;
pub mod symbols;
pub mod tasks;
pub mod unwind;
