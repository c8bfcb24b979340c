//! Reads captures, perf.data files, snapshots and raw dumps into one model.
//!
//! [`Input::open`] recognizes the kind of file, and the reader for that kind fills in the
//! [`model`].

#![warn(missing_docs)]

pub mod capture;
pub mod counts;
mod host;
mod missing;
pub mod model;
mod open;
mod options;
mod own_files;
mod perf;
pub mod progress;
mod raw;
mod snapshot;
mod spe;
mod trace_unit;

pub use model::Input;
pub use options::{ElfFile, OpenOptions, RawFraming, Register, trace_id};
