//! Writes profiles in the formats of other tools.
//!
//! - [`compiler`] writes the profile of one image for AutoFDO, llvm-profgen or BOLT.
//! - [`callgrind`] writes the cost of instructions and calls for KCachegrind.
//! - [`lcov`] writes coverage.
//! - [`perf_data`] writes samples with branch stacks.
//! - [`timeline`] writes the formats that hold call stacks.
//! - [`html`] writes a report in one file.

#![warn(missing_docs)]

pub mod callgrind;
pub mod compiler;
pub mod html;
pub mod lcov;
pub mod perf_data;
mod selection;
pub mod timeline;

pub use selection::images_named;
