//! The decoder through its public API. `coretrail-conformance` holds it against OpenCSD.

mod etm4;
mod frames;
mod ignored;
mod instructions;
mod legacy;
mod memo;
mod properties;
mod support;
mod workload;
