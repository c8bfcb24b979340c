//! Fuzz targets for coretrail's parsers, as plain functions.
//!
//! `scripts/fuzz` drives them with libFuzzer. An ordinary test replays their seeds, and the inputs
//! in `kept/` that once showed a fault.
#![cfg(target_os = "linux")]

mod analysis;
pub mod parts;
pub mod program;
pub mod targets;

pub use targets::TARGETS;

pub struct Target {
    pub name: &'static str,
    /// Panics at a fault. Says whether the input was sound enough to give a result.
    pub run: fn(&[u8]) -> bool,
    /// Sound inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }
}
