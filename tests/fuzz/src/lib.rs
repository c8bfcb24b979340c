//! Fuzz targets for coretrail's parsers, as plain functions.
//!
//! `scripts/fuzz` drives them with libFuzzer. An ordinary test replays their seeds, and the inputs
//! in `kept/` that once showed a fault.
#![cfg(target_os = "linux")]

mod analysis;
pub mod parts;
pub mod program;
mod target;
pub mod targets;

pub use target::Target;
pub use targets::TARGETS;
