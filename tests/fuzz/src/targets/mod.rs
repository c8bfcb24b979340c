//! The fuzz targets, with one module for each kind of input. Each module says how its input is laid
//! out.

pub mod capture;
mod control;
mod counts;
mod frames;
mod images;
mod names;
mod packets;
pub mod perf;
pub mod snapshot;
mod spe;
mod syntax;
mod trace_unit;
mod unwind;
mod walker;

use crate::Target;

pub static TARGETS: [Target; 16] = [
    frames::TARGET,
    packets::ETM4,
    packets::ETM3,
    packets::PTM,
    walker::TARGET,
    capture::TARGET,
    counts::TARGET,
    perf::FILE,
    perf::RECORDS,
    snapshot::TARGET,
    spe::TARGET,
    images::TARGET,
    names::TARGET,
    unwind::TARGET,
    syntax::TARGET,
    control::TARGET,
];

impl Target {
    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }
}
