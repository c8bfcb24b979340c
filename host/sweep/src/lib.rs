//! Runs a matrix of measurements over lab devices.
//!
//! A [`SweepPlan`] and the devices at hand give a [`Matrix`] of runs. The [`runner`] works through it,
//! and keeps each run in a [`Folder`] as soon as it ends. [`Results`] are derived from such folders
//! alone, so resuming, merging and comparing all read the same thing.

mod folder;
mod manifest;
mod matrix;
mod plan;
pub mod results;
mod run;
pub mod runner;

pub use folder::Folder;
pub use matrix::{Matrix, Shard};
pub use plan::SweepPlan;
pub use results::Results;
pub use run::{RunKey, RunStatus, SweepRun};
