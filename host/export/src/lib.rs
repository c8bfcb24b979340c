//! Writes profiles in the formats of other tools.
//!
//! - [`compiler`] is for AutoFDO, llvm-profgen and BOLT, for one image each.
//! - [`lcov`] is for coverage.
//! - [`perf_data`] writes samples with branch stacks.
//! - [`timeline`] has the formats that hold call stacks.
//! - [`html`] is a report in one file.

pub mod compiler;
pub mod html;
pub mod lcov;
pub mod perf_data;
mod selection;
pub mod timeline;

pub use selection::images_named;
